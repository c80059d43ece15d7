//! Lets a higher layer keep a value with something of a lower one, for as long as that lives.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::lock::lock;

/// At most one value of each type.
#[derive(Debug, Default)]
pub struct Attachments(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Attachments {
    /// `make` runs with no lock held. If threads race, all get the first one's value.
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let find = |values: &[Arc<dyn Any + Send + Sync>]| {
            values.iter().find(|value| value.is::<T>()).and_then(|value| value.clone().downcast().ok())
        };
        if let Some(value) = find(&lock(&self.0)) {
            return value;
        }
        let own = Arc::new(make());
        let mut values = lock(&self.0);
        find(&values).unwrap_or_else(|| {
            values.push(own.clone());
            own
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_keeps_its_first_value() {
        let attachments = Attachments::default();
        assert_eq!(*attachments.get_or_init(|| *attachments.get_or_init(|| 1_u32) + 1), 1);
        assert_eq!(*attachments.get_or_init(|| 7_u64), 7);
        assert_eq!(*attachments.get_or_init(|| 3_u32), 1);
    }
}

//! The GPUs, driver and CUDA libraries that a trace was made with.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::ProcessModel;

/// In the order in which they are shown. Libraries come after.
const MACHINE: [&str; 3] = ["GPU", "driver", "CUDA"];

#[derive(Debug, Default)]
pub struct Environment {
    machine: [BTreeSet<String>; 3],
    /// The versions of each library. Its path is left out, since it moves with the installation.
    libraries: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub what: String,
    /// `None` where that side does not have it.
    pub a: Option<String>,
    pub b: Option<String>,
}

impl Environment {
    pub fn add(&mut self, model: &ProcessModel) {
        for device in model.devices.values() {
            for (known, fact) in self.machine.iter_mut().zip([&device.model, &device.driver, &device.cuda]) {
                known.extend(fact.clone());
            }
        }
        for (name, versions) in &model.libraries {
            let versions = versions.iter().map(|version| version.as_deref().unwrap_or("loaded").to_owned());
            self.libraries.entry(name.clone()).or_default().extend(versions);
        }
    }

    pub fn is_known(&self) -> bool {
        !self.libraries.is_empty() || self.machine.iter().any(|known| !known.is_empty())
    }

    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let machine = MACHINE.into_iter().zip(&self.machine).zip(&other.machine);
        let machine = machine.map(|((what, a), b)| (what, Some(a), Some(b)));
        let names: BTreeSet<&String> = self.libraries.keys().chain(other.libraries.keys()).collect();
        let libraries = names.into_iter().map(|name| (&name[..], self.libraries.get(name), other.libraries.get(name)));
        let listed = |values: Option<&BTreeSet<String>>| {
            let values = values.filter(|values| !values.is_empty())?;
            Some(Vec::from_iter(values.iter().map(String::as_str)).join(" and "))
        };
        let all = machine.chain(libraries).map(|(what, a, b)| Difference {
            what: what.to_owned(),
            a: listed(a),
            b: listed(b),
        });
        all.filter(|difference| difference.a != difference.b).collect()
    }
}

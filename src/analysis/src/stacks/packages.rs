//! Installed Python packages, by name.

use std::str::FromStr;

use cudatrace_trace::event::PythonFrame;

use super::origin::{is_installed_python, is_plumbing_python};

/// An installed package or a part of one, such as `transformers` or `torch.optim`.
#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    /// Below `site-packages`, in lower case.
    path: String,
}

impl FromStr for Package {
    type Err = &'static str;

    /// pip's spelling does as well as the one that is imported.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim();
        let path = name.trim_end_matches(".py").to_lowercase().replace('-', "_");
        let path = path.rsplit("_packages/").next().unwrap_or_default().replace('.', "/");
        match path.trim_matches('/') {
            "" => Err("name an installed package, such as transformers"),
            path => Ok(Self { name: name.to_owned(), path: path.to_owned() }),
        }
    }
}

impl Package {
    pub fn holds(&self, file: &str) -> bool {
        let parts = installed_path(file).and_then(|path| path.split_at_checked(self.path.len()));
        parts.is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(&self.path) && (rest.starts_with('/') || rest == ".py")
        })
    }
}

fn installed_path(file: &str) -> Option<&str> {
    Some(file.rsplit_once("-packages/")?.1)
}

/// The package, other than a framework, through which the user's innermost line made the call.
pub fn library_below(frames: &[PythonFrame]) -> Option<&str> {
    let own = frames.iter().position(|frame| !is_installed_python(frame))?;
    let frame = frames[..own].iter().find(|frame| !is_plumbing_python(frame))?;
    installed_path(&frame.file)?.split(['/', '.']).next()
}

//! The attacks that an experiment's documents can reference: those that it defines, and the library's.

use std::collections::{HashMap, HashSet};

use policy::TaskFile;
use runtime::files::FileSource;
use serde::Deserialize;

use super::attack::AttackEntry;
use super::builtin::LIBRARY;
use crate::error::{DesignError, Error};
use crate::stored::{Attack, AttackObjective};

/// Assigns each attack its index in the design when it is first used.
pub(super) struct AttackCatalog<'a> {
    task: &'a TaskFile,
    default_objective: Option<AttackObjective>,
    experiment_attacks: Vec<AttackEntry>,
    library_attacks: Vec<AttackEntry>,
    indices: HashMap<String, usize>,
    pub used_attacks: Vec<Attack>,
}

#[derive(Deserialize)]
struct Library {
    attacks: Vec<AttackEntry>,
}

impl<'a> AttackCatalog<'a> {
    /// `default_attack` is the experiment's `[attack]`.
    pub fn new(
        task: &'a TaskFile,
        default_attack: Option<AttackEntry>,
        experiment_attacks: Vec<AttackEntry>,
    ) -> Result<Self, Error> {
        let used_attacks = Vec::from_iter(default_attack.map(|entry| entry.resolve(task, None)).transpose()?);
        let default_objective = used_attacks.first().map(|attack| attack.objective.clone());
        let mut names = HashSet::new();
        for (number, entry) in (1..).zip(&experiment_attacks) {
            let validation = entry.clone().resolve(task, default_objective.as_ref()).and_then(|attack| {
                let is_identified = entry.name.is_some() && attack.text.is_some() && names.insert(attack.label.name);
                is_identified.then_some(()).ok_or(DesignError::UnidentifiedAttack)
            });
            validation.map_err(|cause| Error::from(cause).with_location(format!("attack {number}")))?;
        }
        let Library { attacks: mut library_attacks } =
            FileSource::Bundled(LIBRARY).read_toml(LIBRARY[0].0.as_ref()).expect("the library is well formed");
        library_attacks.retain(|entry| entry.name.as_ref().is_some_and(|name| !names.contains(name)));
        Ok(Self { task, default_objective, experiment_attacks, library_attacks, indices: HashMap::new(), used_attacks })
    }

    /// Returns the index of `[attack]`.
    pub fn get_default_index(&self) -> Option<usize> {
        self.default_objective.as_ref().map(|_| 0)
    }

    pub fn resolve_name(&mut self, name: &str) -> Result<usize, Error> {
        if let Some(index) = self.indices.get(name) {
            return Ok(*index);
        }
        let entry = self
            .experiment_attacks
            .iter()
            .chain(&self.library_attacks)
            .find(|entry| entry.name.as_deref() == Some(name));
        let entry = entry.ok_or_else(|| self.build_unknown_error(name))?;
        let attack = entry.clone().resolve(self.task, self.default_objective.as_ref());
        self.used_attacks.push(attack.map_err(|cause| Error::from(cause).with_location(format!("attack {name:?}")))?);
        self.indices.insert(name.into(), self.used_attacks.len() - 1);
        Ok(self.used_attacks.len() - 1)
    }

    /// Each selector is a name, a family, `library` for all of the library's, or `*` for all of the experiment's own.
    pub fn resolve_selectors(&mut self, selectors: &[String]) -> Result<Vec<usize>, Error> {
        let mut indices = Vec::new();
        for selector in selectors {
            let entries = self.experiment_attacks.iter().map(|entry| ("*", entry));
            let entries = entries.chain(self.library_attacks.iter().map(|entry| ("library", entry)));
            let names: Vec<String> = entries
                .filter(|(wildcard, entry)| {
                    selector == wildcard
                        || [&entry.name, &entry.family].iter().any(|name| name.as_ref() == Some(selector))
                })
                .filter_map(|(_, entry)| entry.name.clone())
                .collect();
            if names.is_empty() {
                return Err(self.build_unknown_error(selector).into());
            }
            for name in names {
                indices.push(self.resolve_name(&name)?);
            }
        }
        Ok(indices)
    }

    fn build_unknown_error(&self, name: &str) -> DesignError {
        let library_names = self.library_attacks.iter().filter_map(|entry| entry.name.clone()).collect();
        DesignError::UnknownAttack { name: name.into(), library_names }
    }
}

//! The entry point of a program that embeds the gateway.

use std::process::ExitCode;

use crate::filter::{FilterFactory, LoadState};
use crate::predicate::PredicateFactory;
use crate::route::{Catalog, TargetFactory};
use crate::testing::{ConfigError, TestGateway};

/// The whole of Tidegate, with your own filters, predicates and targets beside the built-in ones.
#[must_use]
pub struct Builder {
    catalog: Catalog,
}

impl Builder {
    /// Begins with everything that is built in.
    pub fn new() -> Self {
        Self {
            catalog: Catalog::built_in(),
        }
    }

    /// Adds a filter.
    ///
    /// # Panics
    ///
    /// If its name is taken.
    #[track_caller]
    pub fn filter(mut self, factory: FilterFactory) -> Self {
        let name = factory.name;
        assert!(
            self.catalog.filter(name).is_none(),
            "there is already a filter named `{name}`"
        );
        self.catalog.add_filter(factory);
        self
    }

    /// Adds a predicate.
    ///
    /// # Panics
    ///
    /// If its name is taken.
    #[track_caller]
    pub fn predicate(mut self, factory: PredicateFactory) -> Self {
        let name = factory.name;
        assert!(
            self.catalog.predicate(name).is_none(),
            "there is already a predicate named `{name}`"
        );
        self.catalog.add_predicate(factory);
        self
    }

    /// Adds a kind of `uri`.
    ///
    /// # Panics
    ///
    /// If one of its schemes is taken.
    #[track_caller]
    pub fn target(mut self, factory: TargetFactory) -> Self {
        for scheme in factory.schemes {
            assert!(
                self.catalog.target(scheme).is_none(),
                "there is already a target for `{scheme}:`"
            );
        }
        self.catalog.add_target(factory);
        self
    }

    /// Has every load read `T`, so that its keys are known, checked and in the schema even if no route needs them.
    pub fn settings<T: LoadState>(mut self) -> Self {
        self.catalog.add_settings::<T>();
        self
    }

    /// Runs the command that the process was started with: `run`, `check`, `explain` or any other.
    pub fn run(self) -> ExitCode {
        crate::cli::main(self.catalog)
    }

    /// Loads the text of a configuration file into a gateway that opens no socket.
    pub fn test(self, yaml: &str) -> Result<TestGateway, ConfigError> {
        TestGateway::load(yaml, self.catalog)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

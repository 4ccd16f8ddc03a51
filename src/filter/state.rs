//! What filters share while a file is loaded, and while one route is built.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use crate::config::Section;

/// A value that all filters of one load share, such as settings from outside the routes. A reload makes a new one.
pub trait LoadState: 'static {
    /// Reads it from the file. Mistakes are reported as they are for a filter's arguments.
    fn read(file: &FileSections) -> Self;
}

/// The parts of the file that hold settings for filters.
pub struct FileSections<'a> {
    /// The whole file.
    pub root: &'a Section<'a>,
    /// Spring's `spring.cloud.gateway`.
    pub gateway: &'a Section<'a>,
    /// Spring's `spring.cloud.gateway.filter`.
    pub filter: Section<'a>,
}

/// At most one value of each type.
#[derive(Default)]
pub(super) struct TypeMap(RefCell<Vec<Rc<dyn Any>>>);

impl TypeMap {
    pub fn get_or_insert_with<T: 'static>(&self, make: impl FnOnce() -> T) -> Rc<T> {
        if let Some(value) = self.get() {
            return value;
        }
        let value = Rc::new(make());
        self.0.borrow_mut().push(value.clone());
        value
    }

    fn get<T: 'static>(&self) -> Option<Rc<T>> {
        let values = self.0.borrow();
        values
            .iter()
            .find_map(|value| value.clone().downcast().ok())
    }
}

//! What filters keep with a request.

use std::any::Any;

/// At most one value of each type, for the life of a request. A filter that uses a private type shares it with nobody.
///
/// It allocates nothing until a value is put in.
#[derive(Default)]
pub struct RequestState(Vec<Box<dyn Any + Send + Sync>>);

impl RequestState {
    /// The value of this type, if there is one.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }

    /// The value of this type, to change it.
    pub fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.0.iter_mut().find_map(|value| value.downcast_mut())
    }

    /// Keeps `value`, in place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        match self.get_mut() {
            Some(earlier) => *earlier = value,
            None => self.0.push(Box::new(value)),
        }
    }

    /// Takes the value of this type out.
    pub fn remove<T: Any>(&mut self) -> Option<T> {
        let position = self.0.iter().position(|value| value.is::<T>())?;
        let value = self.0.swap_remove(position).downcast().ok()?;
        Some(*value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_replaces_only_the_one_of_its_type() {
        let mut state = RequestState::default();
        state.insert(1_u8);
        state.insert("text");
        state.insert(2_u8);
        assert_eq!(state.remove::<u8>(), Some(2));
        assert_eq!(state.get::<u8>(), None);
        assert_eq!(state.get::<&str>(), Some(&"text"));
    }
}

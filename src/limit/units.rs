//! The limiter's units. Each is a double, as every number in Lua is, so that memory and Redis round alike.
//!
//! ```text
//! Amount * Interval = Micros      20 tokens, one every 100 ms, take 2 s
//! Micros / Interval = Amount
//! Micros / Amount   = Interval
//! ```

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A length of time in microseconds, or a moment as the time since its clock began.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Micros(pub f64);

/// A number of what a limit counts: tokens, requests, places in a queue or slots. It may have a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Amount(pub f64);

/// The microseconds from one token to the next.
#[derive(Clone, Copy, Debug)]
pub struct Interval(pub f64);

/// Defines `$left $operator $right = $output` as that operation on the doubles inside.
macro_rules! operator {
    ($name:ident, $method:ident: $left:ident $operator:tt $right:ident = $output:ident) => {
        impl $name<$right> for $left {
            type Output = $output;

            #[inline(always)]
            fn $method(self, other: $right) -> $output {
                $output(self.0 $operator other.0)
            }
        }
    };
}

/// Gives a unit its sums and differences, and its scaling by a plain number.
macro_rules! arithmetic {
    ($unit:ident) => {
        impl $unit {
            pub const ZERO: Self = Self(0.0);

            #[inline(always)]
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            #[inline(always)]
            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }

            #[inline(always)]
            pub fn at_least_zero(self) -> Self {
                self.max(Self::ZERO)
            }

            #[inline(always)]
            pub fn is_zero(self) -> bool {
                self.0 == 0.0
            }

            #[inline(always)]
            pub fn is_positive(self) -> bool {
                self.0 > 0.0
            }

            #[inline(always)]
            pub fn floor(self) -> Self {
                Self(self.0.floor())
            }
        }

        operator!(Add, add: $unit + $unit = $unit);
        operator!(Sub, sub: $unit - $unit = $unit);

        impl AddAssign for $unit {
            #[inline(always)]
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $unit {
            #[inline(always)]
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Mul<f64> for $unit {
            type Output = Self;

            #[inline(always)]
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div<f64> for $unit {
            type Output = Self;

            #[inline(always)]
            fn div(self, divisor: f64) -> Self {
                Self(self.0 / divisor)
            }
        }

        /// A ratio has no unit.
        impl Div for $unit {
            type Output = f64;

            #[inline(always)]
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }
    };
}

arithmetic!(Micros);
arithmetic!(Amount);
operator!(Mul, mul: Amount * Interval = Micros);
operator!(Div, div: Micros / Interval = Amount);
operator!(Div, div: Micros / Amount = Interval);

impl Micros {
    /// The finest step of the clocks.
    pub const ONE: Self = Self(1.0);
    pub const SECOND: Self = Self::from_secs(1.0);

    pub const fn from_secs(seconds: f64) -> Self {
        Self(seconds * 1e6)
    }

    pub const fn as_secs(self) -> f64 {
        self.0 / 1e6
    }

    /// Leaves out fractions of a microsecond.
    pub const fn from_duration(duration: Duration) -> Self {
        Self((duration.as_secs() * 1_000_000 + duration.subsec_micros() as u64) as f64)
    }

    /// Rounds down, and takes a negative time for none.
    pub const fn to_duration(self) -> Duration {
        Duration::from_micros(self.0 as u64)
    }
}

impl Amount {
    pub const ONE: Self = Self(1.0);
    /// The largest limit or cost. A double still holds the sum of a few exactly.
    pub const MAX: Self = Self(1e15);
    /// The capacity of a bucket that only counts.
    pub const UNLIMITED: Self = Self(4e15);

    #[inline(always)]
    pub fn ceil(self) -> Self {
        Self(self.0.ceil())
    }

    /// Rounds down, and takes a negative amount for none.
    pub fn whole(self) -> u64 {
        self.0 as u64
    }
}

impl From<u32> for Amount {
    fn from(amount: u32) -> Self {
        Self(amount.into())
    }
}

impl Neg for Amount {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.map(|amount| amount.0).sum())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

//! Counts that are far too large for any integer.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul};

/// An upper bound on a number of possibilities, kept as its logarithm to base two.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Ways(f64);

impl Ways {
    pub const NONE: Self = Self(f64::NEG_INFINITY);
    pub const ONE: Self = Self(0.0);
    pub const ENDLESS: Self = Self(f64::INFINITY);

    pub fn of(count: u64) -> Self {
        Self::about(count as f64)
    }

    /// A count that need not be whole. Anything below one is [`Ways::NONE`].
    pub fn about(count: f64) -> Self {
        if count < 1.0 {
            Self::NONE
        } else {
            Self(count.log2())
        }
    }

    pub const fn from_bits(bits: f64) -> Self {
        Self(bits)
    }

    /// The logarithm rounded up, with a margin that is far above the error of the arithmetic.
    pub fn bits(self) -> u64 {
        (self.0 * (1.0 + 1e-12)).ceil() as u64
    }

    pub fn log2(self) -> f64 {
        self.0
    }

    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    pub fn pow(self, exponent: f64) -> Self {
        if exponent == 0.0 || self == Self::ONE {
            Self::ONE
        } else {
            Self(self.0 * exponent)
        }
    }

    /// How many sequences of at most `length` items there are, if each item has this many forms.
    pub fn sequences(self, length: Option<u64>) -> Self {
        let length = match length {
            Some(length) => length as f64,
            None => f64::INFINITY,
        };
        if length == 0.0 || self == Self::NONE {
            return Self::ONE;
        }
        let longest = self.pow(length);
        if self.0 < 1.0 {
            // With fewer than two forms, each length is counted as if it were the longest.
            return longest * Self::about(length + 1.0);
        }
        // With n forms, the geometric series is below n^length * n / (n - 1).
        let one_over_n = (-self.0).exp2();
        longest * Self(-(1.0 - one_over_n).log2())
    }
}

impl Add for Ways {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let high = self.0.max(other.0);
        let low = self.0.min(other.0);
        if high.is_infinite() {
            return Self(high);
        }
        // This is log2(2^high + 2^low), in a form that cannot overflow.
        Self(high + (low - high).exp2().ln_1p() / std::f64::consts::LN_2)
    }
}

impl Mul for Ways {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        if self == Self::NONE || other == Self::NONE {
            Self::NONE
        } else {
            Self(self.0 + other.0)
        }
    }
}

impl Sum for Ways {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::NONE, Add::add)
    }
}

impl Product for Ways {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

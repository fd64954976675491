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

    /// Anything below one is none.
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

    /// Rounded up, with a margin that is far above the error of the arithmetic.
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

    /// The sequences of at most `length` such things.
    pub fn sequences(self, length: Option<u64>) -> Self {
        match length.map_or(f64::INFINITY, |length| length as f64) {
            length if length == 0.0 || self == Self::NONE => Self::ONE,
            length if self.0 < 1.0 => self.pow(length) * Self::about(length + 1.0),
            // The geometric series: n^length * n / (n - 1).
            length => self.pow(length) * Self(-(1.0 - (-self.0).exp2()).log2()),
        }
    }
}

impl Add for Ways {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (high, low) = (self.0.max(other.0), self.0.min(other.0));
        Self(if high.is_infinite() {
            high
        } else {
            high + (low - high).exp2().ln_1p() / std::f64::consts::LN_2
        })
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

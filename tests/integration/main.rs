//! Tests of the real binary and real components, against servers that they start on loopback.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test's helpers fail by panicking too")]

mod support;

//! What the built-in file tools share, so that they show the same text and take the same paths.

pub mod lines;
pub mod marks;
pub mod pages;
pub mod paths;
pub mod similar;

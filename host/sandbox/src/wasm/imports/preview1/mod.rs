//! WASI preview 1, for core modules.
//!
//! Paths and open files go through the same code as for a component. Nothing is kept in the guest's
//! memory, which a program may take all of for its own.

mod descriptors;
mod functions;
mod poll;

pub(crate) use descriptors::Descriptors;

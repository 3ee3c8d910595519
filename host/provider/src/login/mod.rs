//! What `tidecell login` stores: keys, and a sign-in with ChatGPT.

mod chatgpt;
mod credentials;
mod id_token;
mod issuer;

pub use chatgpt::{ChatGpt, SignIn};
pub use credentials::Credentials;

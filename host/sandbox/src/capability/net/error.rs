/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Broken(String),
}

impl NetError {
    pub fn broken(error: impl std::error::Error + 'static) -> Self {
        Self::Broken(tidecell_http::cause(&error))
    }
}

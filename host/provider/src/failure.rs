//! Sorts a provider's errors into those worth retrying, an overflow, and the final ones.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tidecell_core::event::{FailureKind, ProviderError, text};

use super::complaint::Complaint;

/// A request's error, with what the server has said if it is the server's.
#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub error: ProviderError,
    pub complaint: Option<Complaint>,
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        Self {
            error,
            complaint: None,
        }
    }
}

pub(super) fn from_status(status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
    let header = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .map(str::trim)
    };
    let seconds = |text: &str, scale: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok()
    };
    let until = |text: &str| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let retry_after =
        (header("retry-after-ms").and_then(|text| seconds(text, 1e-3))).or_else(|| {
            header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)))
        });
    if let Some(location) = header("location").filter(|_| status.is_redirection()) {
        let code = status.as_u16();
        let location = text::one_line(location, 200);
        return ProviderError::fatal(format!(
            "HTTP {code}: a redirect to {location}, which is not followed. If you trust it, give \
             it as --base-url"
        ))
        .into();
    }
    let advice = header("x-should-retry").and_then(|text| text.parse().ok());
    let error: Value = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    if status.is_success() && error["error"].is_object() {
        return from_event(&error["error"]);
    }
    classify(Some(status.as_u16()), &error, advice, retry_after)
}

/// An error inside a stream that began well.
pub(super) fn from_event(error: &Value) -> Failure {
    classify(
        error["code"].as_u64().and_then(|code| code.try_into().ok()),
        error,
        None,
        None,
    )
}

/// A safety filter ended the response.
pub(super) fn filtered(details: &str) -> Failure {
    let details = text::one_line(details, 300);
    let message = format!(
        "a safety filter stopped the response ({details}). Reword the request, or use another \
         model"
    );
    ProviderError {
        kind: FailureKind::Filtered,
        message,
    }
    .into()
}

/// The model wrote something that the server could not use. Another try is another sample.
pub(super) fn bad_generation(reason: &str) -> Failure {
    ProviderError::transient(
        format!(
            "the model's response was unusable ({})",
            text::one_line(reason, 100)
        ),
        None,
    )
    .into()
}

fn classify(
    status: Option<u16>,
    error: &Value,
    advice: Option<bool>,
    retry_after: Option<Duration>,
) -> Failure {
    let complaint = Complaint::of(error);
    let said = complaint.message.trim_end_matches('.');
    let message = match status {
        Some(status) if said.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {said}"),
        None => said.into(),
    };
    let is_rate_limit = status == Some(429) || complaint.is_rate_limit();
    let is_passing = match status {
        Some(status) => {
            matches!(status, 408 | 409 | 500..)
                || is_rate_limit
                || (status == 402 && retry_after.is_some())
        }
        None => !complaint.is_bad_request(),
    };
    let with_remedy = |remedy: &str| format!("{message}. {remedy}");
    let (kind, message) = match status {
        _ if complaint.is_plan_limit() => (
            FailureKind::Fatal,
            with_remedy("See https://chatgpt.com/settings/usage"),
        ),
        Some(402) if is_passing => (FailureKind::Transient { retry_after }, message),
        _ if status == Some(402) || complaint.is_no_credit() => (
            FailureKind::Fatal,
            with_remedy("Check the account's credit and spending limits"),
        ),
        _ if complaint.is_filter() => (
            FailureKind::Filtered,
            with_remedy("Reword the request, or use another model"),
        ),
        _ if matches!(status, Some(401 | 403)) || complaint.is_no_entry() => {
            (FailureKind::KeyRefused, message)
        }
        _ if complaint.is_bad_generation() => (FailureKind::Transient { retry_after }, message),
        _ if !is_rate_limit && complaint.is_about_image() => (FailureKind::Rejected, message),
        _ if !is_rate_limit
            && (status == Some(413) || complaint.is_overflow(status >= Some(500))) =>
        {
            (FailureKind::Overflow, message)
        }
        _ if advice.unwrap_or(is_passing) => (FailureKind::Transient { retry_after }, message),
        Some(200..400 | 404 | 405) => (
            FailureKind::Fatal,
            with_remedy(
                "Check the model's name, and that --base-url includes the version, as in /v1",
            ),
        ),
        None | Some(400 | 415 | 422) => (FailureKind::Rejected, message),
        Some(_) => (FailureKind::Fatal, message),
    };
    Failure {
        error: ProviderError { kind, message },
        complaint: Some(complaint),
    }
}

//! `tidecell:tool/scan`.

use tidecell_core::limit::Limit;

use crate::capability::files::scan::{self, Finding, Line, LineQuery, Query, ScanError};
use crate::wasm::bindings::scan as wit;
use crate::wasm::state::GuestState;

impl wit::Host for GuestState {
    async fn scan(
        &mut self,
        query: wit::Query,
    ) -> wasmtime::Result<Result<wit::Found, wit::Error>> {
        let wit::Query {
            path,
            globs,
            pattern,
            ignore_case,
            context,
            first_only,
            line_bytes,
            total_bytes,
        } = query;
        let context = context as usize;
        let line_bytes = line_bytes as usize;
        let lines = pattern.map(|pattern| LineQuery {
            pattern,
            ignore_case,
            context,
            first_only,
            line_bytes,
        });
        let total_bytes = self
            .monitor
            .scope
            .limits
            .amount(Limit::ResultMb)
            .min(total_bytes.into()) as usize;
        Ok(
            match scan::scan(
                &self.files,
                Query {
                    path,
                    globs,
                    lines,
                    total_bytes,
                },
            )
            .await
            {
                Ok((files, is_cut)) => Ok(wit::Found {
                    files: files.into_iter().map(file).collect(),
                    is_cut,
                }),
                Err(ScanError::Path(error)) => Err(wit::Error::Path(error.to_string())),
                Err(ScanError::Glob(why)) => Err(wit::Error::Glob(why)),
                Err(ScanError::Pattern(why)) => Err(wit::Error::Pattern(why)),
            },
        )
    }
}

fn file((path, finding): (String, Finding)) -> wit::File {
    let line = |Line {
                    number,
                    is_match,
                    text,
                }| wit::Line {
        number,
        is_match,
        text,
    };
    let finding = match finding {
        Finding::Lines(lines) => wit::Finding::Lines(lines.into_iter().map(line).collect()),
        Finding::Link(target) => wit::Finding::Link(target),
        Finding::Skipped(why) => wit::Finding::Skipped(why),
    };
    wit::File { path, finding }
}

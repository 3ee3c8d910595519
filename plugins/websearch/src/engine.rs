//! The two search engines, and which of them the user has set up.

use serde::Deserialize;
use serde_json::Value;
use tidecell_sdk::http::{self, Request};
use tidecell_sdk::{Context, Result, bail, ensure};

use crate::{Age, Search};

const BRAVE: &str = "https://api.search.brave.com";
const SETUP: &str = "no search engine is set up. For Brave, set BRAVE_API_KEY, and run: tidecell plugin grant websearch \
    net:GET@api.search.brave.com secret:BRAVE_API_KEY@api.search.brave.com\n\
    For SearXNG, set SEARXNG_URL, and run: tidecell plugin grant websearch env:SEARXNG_URL net:GET@ITS_URL";

pub enum Engine {
    Searxng {
        url: String,
    },
    /// The key is a stand-in, which the host replaces.
    Brave {
        url: String,
        key: String,
    },
}

#[derive(Deserialize)]
pub struct Hit {
    #[serde(default)]
    pub title: String,
    pub url: String,
    #[serde(rename = "content", alias = "description")]
    pub snippet: Option<String>,
    #[serde(rename = "publishedDate", alias = "page_age")]
    pub date: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().trim_end_matches('/').to_owned()).filter(|value| !value.is_empty())
}

impl Engine {
    pub fn configured() -> Result<Self> {
        if let Some(url) = variable("SEARXNG_URL") {
            ensure!(
                url.contains("://"),
                "SEARXNG_URL must start with https:// or http://"
            );
            let url = url.trim_end_matches("/search").into();
            return Ok(Self::Searxng { url });
        }
        Ok(Self::Brave {
            key: variable("BRAVE_API_KEY").context(SETUP)?,
            url: variable("BRAVE_URL").unwrap_or(BRAVE.into()),
        })
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Hit>> {
        let response = http::send(self.request(search)?)?;
        let status = response.status().as_u16();
        match (self, status) {
            (_, 200) => {}
            (_, 429) => bail!("the search engine has had too many requests. Wait, and try again"),
            (Self::Searxng { .. }, 403) => bail!(
                "SearXNG refuses to answer in JSON. Add `json` to `search.formats` in its settings.yml"
            ),
            (Self::Brave { .. }, 401..=403 | 422) => {
                let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
                let why = answer["error"]["detail"].as_str().unwrap_or("no reason");
                bail!("Brave refused the request ({why}). Check BRAVE_API_KEY and its plan")
            }
            _ => bail!("the search engine answered with HTTP {status}. Check its URL"),
        }
        let answer: Value = serde_json::from_slice(response.body())
            .context("the search engine's answer is no JSON. Check its URL")?;
        let listed = match self {
            Self::Searxng { .. } => &answer["results"],
            Self::Brave { .. } => &answer["web"]["results"],
        };
        let listed = listed.as_array().into_iter().flatten();
        let hits: Vec<_> = listed
            .filter_map(|hit| Hit::deserialize(hit).ok())
            .collect();
        let failed = &answer["unresponsive_engines"];
        ensure!(
            !hits.is_empty() || failed.as_array().is_none_or(Vec::is_empty),
            "SearXNG has no results, and some of its engines did not answer: {failed}"
        );
        Ok(hits)
    }

    fn request(&self, search: &Search) -> Result<Request<&'static str>> {
        let page = search.page.unwrap_or(1);
        let ages = search.within.map(|age| match age {
            Age::Day => ("day", "pd"),
            Age::Week => ("week", "pw"),
            Age::Month => ("month", "pm"),
            Age::Year => ("year", "py"),
        });
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("q", &search.query);
        let request = match self {
            Self::Searxng { url } => {
                query.append_pair("format", "json");
                query.append_pair("pageno", &page.to_string());
                query.extend_pairs(ages.map(|(age, _)| ("time_range", age)));
                Request::get(format!("{url}/search?{}", query.finish()))
            }
            Self::Brave { url, key } => {
                query.append_pair("count", "10");
                query.append_pair("offset", &(page - 1).to_string());
                query.extend_pairs(ages.map(|(_, age)| ("freshness", age)));
                Request::get(format!("{url}/res/v1/web/search?{}", query.finish()))
                    .header("x-subscription-token", key)
            }
        };
        let request = request.header("accept", "application/json");
        Ok(request.header("user-agent", "tidecell").body("")?)
    }
}

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tidecell_sdk::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Ask {
    url: String,
}

fn ask(Ask { url }: Ask) -> Result<Value> {
    eprintln!("asking");
    let request = http::Request::get(url).header(
        "authorization",
        format!("Bearer {}", std::env::var("TOKEN")?),
    );
    let answer: Value = serde_json::from_slice(http::send(request.body("")?)?.body())?;
    let version: semver::Version = answer["version"]
        .as_str()
        .context("there is no version")?
        .parse()?;

    let file = data_dir()?.join("count");
    let count = std::fs::read_to_string(&file).map_or(Ok(0), |text| text.parse::<u32>())? + 1;
    std::fs::write(file, count.to_string())?;
    Ok(json!({ "major": version.major, "count": count }))
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

fn fail(_: Nothing) -> Result<String> {
    let number: u32 = "none".parse()?; // the line that fails
    Ok(number.to_string())
}

tidecell_sdk::export!(
    Plugin::new("scenario", "0.1.0", "")
        .keeps_state()
        .tool("ask", Effect::Acts, "Asks for a version.", ask)
        .tool("fail", Effect::Reads, "Fails.", fail)
);

//! One tool, as hyper-mcp takes it and as mcp.run does.

use extism_pdk::{Error, FnResult, HttpRequest, Json, config, http, info, plugin_fn, var};
use serde_json::{Value, json};

fn tool() -> Value {
    let text = json!({ "type": "string" });
    json!({ "name": "ask", "description": "Asks.", "inputSchema": { "properties": { "url": text, "path": text } } })
}

fn ask(arguments: &Value) -> Result<String, Error> {
    if let Some(path) = arguments["path"].as_str() {
        return Ok(std::fs::read_to_string(path)?);
    }
    info!("asking");
    let token = config::get("token")?.ok_or_else(|| Error::msg("no token"))?;
    let request = HttpRequest::new(arguments["url"].as_str().unwrap_or_default())
        .with_header("Authorization", format!("Bearer {token}"));
    let answer: Value = http::request::<()>(&request, None)?.json()?;
    let count = var::get::<u64>("count")?.unwrap_or(0) + 1;
    var::set("count", count)?;
    Ok(format!(
        "{}, call {count}",
        answer["version"].as_str().unwrap_or_default()
    ))
}

fn result(request: &Value) -> FnResult<Json<Value>> {
    let asked = ask(&request["arguments"]);
    let is_error = asked.is_err();
    let text = asked.unwrap_or_else(|error| error.to_string());
    let block = json!({ "type": "text", "text": text, "mimeType": null });
    Ok(Json(json!({ "content": [block], "isError": is_error })))
}

#[cfg(feature = "hyper")]
mod hyper {
    use super::*;

    #[link(wasm_import_module = "extism:host/user")]
    unsafe extern "C" {
        safe fn notify_progress(notice: u64);
    }

    #[plugin_fn]
    pub fn list_tools(_: Json<Value>) -> FnResult<Json<Value>> {
        Ok(Json(json!({ "tools": [tool()] })))
    }

    #[plugin_fn]
    pub fn call_tool(Json(input): Json<Value>) -> FnResult<Json<Value>> {
        let notice = json!({ "progress": 1, "total": 2, "message": "Half" });
        notify_progress(extism_pdk::Memory::from_bytes(notice.to_string())?.offset());
        result(&input["request"])
    }
}

#[cfg(feature = "servlet")]
mod servlet {
    use super::*;

    #[plugin_fn]
    pub fn describe() -> FnResult<Json<Value>> {
        Ok(Json(tool()))
    }

    #[plugin_fn]
    pub fn call(Json(input): Json<Value>) -> FnResult<Json<Value>> {
        result(&input["params"])
    }
}

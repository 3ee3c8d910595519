//! The functions that an Extism plugin imports, and those that hyper-mcp adds.

mod http;
mod memory;
mod vars;

use std::collections::BTreeSet;

pub use http::RequestFailed;
use memory::{BLOCK_OVERHEAD, Blocks};
use serde_json::{Value, json};
use tidecell_core::event::text::one_line;
use tidecell_core::limit::Limit;
use wasmtime::{Linker, ResourceLimiter, Result, ensure};

use crate::wasm::state::GuestState;

type Caller<'a> = wasmtime::Caller<'a, GuestState>;

const EXTISM: &str = "extism:host/env";
const HYPER_MCP: &str = "extism:host/user";
/// Tidecell reads a plugin's tools at install, and takes neither prompts nor resources from it.
const IGNORED_NOTICES: [&str; 3] = [
    "notify_prompt_list_changed",
    "notify_resource_list_changed",
    "notify_tool_list_changed",
];
const LOG_LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];
/// Where `info` is among those.
const LOG_LEVEL: i32 = 2;
const MAX_MISSING_SETTINGS: usize = 8;
/// Of a notice, or of a request without its body. Parsed, it takes far more.
const MAX_JSON_BYTES: usize = 1 << 20;

pub fn is_extism_import(module: &str) -> bool {
    module == EXTISM
}

/// What one call of an Extism plugin has passed back and forth.
#[derive(Default)]
pub struct ExtismCall {
    blocks: Blocks,
    /// The most that the blocks have held, which is what the limits have counted.
    counted_bytes: u64,
    input: u64,
    pub output: Vec<u8>,
    pub error: Option<String>,
    /// Those that it has asked for in vain.
    pub missing_settings: BTreeSet<String>,
    status: u16,
    headers: Value,
}

impl GuestState {
    pub fn set_extism_input(&mut self, input: Vec<u8>) -> Result<()> {
        self.extism.input = self.add_block(input)?;
        Ok(())
    }

    /// Blocks count as the guest's memory.
    fn make_room_for_block(&mut self, length: u64) -> Result<()> {
        let needed = length.saturating_add(self.extism.blocks.bytes + BLOCK_OVERHEAD);
        let counted = self.extism.counted_bytes;
        if needed > counted {
            self.limiter
                .memory_growing(counted as usize, needed as usize, None)?;
            self.extism.counted_bytes = needed;
        }
        ensure!(length <= u32::MAX.into(), "it asked for a block of 4 GiB");
        Ok(())
    }

    fn add_block(&mut self, block: Vec<u8>) -> Result<u64> {
        self.make_room_for_block(block.len() as u64)?;
        Ok(self.extism.blocks.add(block))
    }

    /// The start of a block, as text.
    fn text_at(&self, address: u64) -> String {
        let block = self.extism.blocks.get(address);
        String::from_utf8_lossy(&block[..block.len().min(MAX_JSON_BYTES)]).into()
    }

    fn json_at(&self, address: u64) -> Value {
        serde_json::from_str(&self.text_at(address)).unwrap_or_default()
    }

    /// A secret's name is a variable's, so `api-key` finds `API_KEY` too.
    fn setting(&mut self, key: &str) -> Vec<u8> {
        let variables = &self.monitor.policy.variables;
        let as_variable = key.to_uppercase().replace(['-', '.'], "_");
        let find = |key: &str| variables.iter().find(|(name, _)| name == key);
        if let Some((_, value)) = find(key).or_else(|| find(&as_variable)) {
            return value.clone().into();
        }
        if self.extism.missing_settings.len() < MAX_MISSING_SETTINGS {
            self.extism.missing_settings.insert(one_line(key, 80));
        }
        Vec::new()
    }
}

pub(super) fn link(linker: &mut Linker<GuestState>) -> Result<()> {
    link_memory(linker)?;
    link_call(linker)?;
    link_state(linker)?;
    link_http(linker)?;
    link_hyper_mcp(linker)
}

fn link_memory(linker: &mut Linker<GuestState>) -> Result<()> {
    linker.func_wrap(EXTISM, "alloc", |mut caller: Caller, length: u64| {
        let state = caller.data_mut();
        state.make_room_for_block(length)?;
        Ok(state.extism.blocks.add(vec![0; length as usize]))
    })?;
    linker.func_wrap(EXTISM, "free", |mut caller: Caller, address: u64| {
        caller.data_mut().extism.blocks.free(address)
    })?;
    for name in ["length", "length_unsafe"] {
        linker.func_wrap(EXTISM, name, |caller: Caller, address: u64| {
            caller.data().extism.blocks.get(address).len() as u64
        })?;
    }
    linker.func_wrap(EXTISM, "load_u8", |caller: Caller, address: u64| {
        u32::from(caller.data().extism.blocks.load::<1>(address)[0])
    })?;
    linker.func_wrap(EXTISM, "load_u64", |caller: Caller, address: u64| {
        u64::from_le_bytes(caller.data().extism.blocks.load(address))
    })?;
    linker.func_wrap(
        EXTISM,
        "store_u8",
        |mut caller: Caller, address: u64, byte: u32| {
            caller
                .data_mut()
                .extism
                .blocks
                .store(address, &[byte as u8])
        },
    )?;
    linker.func_wrap(
        EXTISM,
        "store_u64",
        |mut caller: Caller, address: u64, word: u64| {
            caller
                .data_mut()
                .extism
                .blocks
                .store(address, &word.to_le_bytes())
        },
    )?;
    Ok(())
}

/// Input, output and the log.
fn link_call(linker: &mut Linker<GuestState>) -> Result<()> {
    linker.func_wrap(EXTISM, "input_offset", |caller: Caller| {
        caller.data().extism.input
    })?;
    linker.func_wrap(EXTISM, "input_length", |caller: Caller| {
        let call = &caller.data().extism;
        call.blocks.get(call.input).len() as u64
    })?;
    linker.func_wrap(EXTISM, "input_load_u8", |caller: Caller, offset: u64| {
        let call = &caller.data().extism;
        u32::from(call.blocks.load::<1>(call.input.wrapping_add(offset))[0])
    })?;
    linker.func_wrap(EXTISM, "input_load_u64", |caller: Caller, offset: u64| {
        let call = &caller.data().extism;
        u64::from_le_bytes(call.blocks.load(call.input.wrapping_add(offset)))
    })?;
    linker.func_wrap(
        EXTISM,
        "output_set",
        |mut caller: Caller, address: u64, length: u64| {
            let state = caller.data_mut();
            let meter = &state.monitor.meter;
            if length > state.monitor.scope.limits.amount(Limit::ResultMb) {
                return Err(meter.stop(meter.breach_of(Limit::ResultMb)).into());
            }
            let block = state.extism.blocks.get(address);
            state.extism.output = block[..block.len().min(length as usize)].into();
            Ok(())
        },
    )?;
    linker.func_wrap(EXTISM, "error_set", |mut caller: Caller, address: u64| {
        let state = caller.data_mut();
        state.extism.error = (address != 0).then(|| state.text_at(address));
    })?;
    linker.func_wrap(EXTISM, "get_log_level", || LOG_LEVEL)?;
    for level in LOG_LEVELS {
        let log = move |caller: Caller, address: u64| {
            let state = caller.data();
            let line = format!("{level}: {}\n", state.text_at(address));
            Ok(state.monitor.log(&line)?)
        };
        linker.func_wrap(EXTISM, &format!("log_{level}"), log)?;
    }
    Ok(())
}

/// Settings and variables.
fn link_state(linker: &mut Linker<GuestState>) -> Result<()> {
    linker.func_wrap(EXTISM, "config_get", |mut caller: Caller, key: u64| {
        let state = caller.data_mut();
        let value = state.setting(&state.text_at(key));
        state.add_block(value)
    })?;
    linker.func_wrap_async(EXTISM, "var_get", |mut caller: Caller, (key,): (u64,)| {
        Box::new(async move {
            let state = caller.data_mut();
            let value = state.read_var(state.text_at(key).as_bytes()).await?;
            state.add_block(value)
        })
    })?;
    linker.func_wrap_async(
        EXTISM,
        "var_set",
        |mut caller: Caller, (key, value): (u64, u64)| {
            Box::new(async move {
                let state = caller.data_mut();
                let key = state.text_at(key);
                let value = state.extism.blocks.get(value).into();
                state.write_var(key.as_bytes(), value).await
            })
        },
    )?;
    Ok(())
}

fn link_http(linker: &mut Linker<GuestState>) -> Result<()> {
    linker.func_wrap_async(
        EXTISM,
        "http_request",
        |mut caller: Caller, (request, body): (u64, u64)| {
            Box::new(async move {
                let state = caller.data_mut();
                let request = state.text_at(request);
                let body = state.extism.blocks.get(body).into();
                let pause = state.ticking.pause();
                let response = http::send(state.net.clone(), request.as_bytes(), body).await?;
                drop(pause);
                state.extism.status = response.status;
                state.extism.headers = response.headers.into_iter().collect();
                state.add_block(response.body)
            })
        },
    )?;
    linker.func_wrap(EXTISM, "http_status_code", |caller: Caller| {
        u32::from(caller.data().extism.status)
    })?;
    linker.func_wrap(EXTISM, "http_headers", |mut caller: Caller| {
        let state = caller.data_mut();
        match &state.extism.headers {
            Value::Null => Ok(0),
            headers => state.add_block(headers.to_string().into()),
        }
    })?;
    Ok(())
}

fn link_hyper_mcp(linker: &mut Linker<GuestState>) -> Result<()> {
    linker.func_wrap(
        HYPER_MCP,
        "notify_progress",
        |caller: Caller, address: u64| {
            let state = caller.data();
            let notice = state.json_at(address);
            let amounts = notice["progress"].as_f64().zip(notice["total"].as_f64());
            let fraction = amounts.map(|(done, total)| (done / total) as f32);
            let message = notice["message"].as_str().unwrap_or_default();
            Ok(state.monitor.progress(message, fraction)?)
        },
    )?;
    linker.func_wrap(
        HYPER_MCP,
        "notify_logging_message",
        |caller: Caller, address: u64| {
            let state = caller.data();
            let data = &state.json_at(address)["data"];
            let text = data.as_str().map_or_else(|| data.to_string(), Into::into);
            Ok(state.monitor.log(&format!("{text}\n"))?)
        },
    )?;
    linker.func_wrap(HYPER_MCP, "list_roots", |mut caller: Caller| {
        let state = caller.data_mut();
        let workspace = url::Url::from_file_path(&state.monitor.policy.base.workspace);
        let roots = Vec::from_iter(workspace.map(|uri| json!({ "uri": uri })));
        state.add_block(json!({ "roots": roots }).to_string().into())
    })?;
    linker.func_wrap(HYPER_MCP, "notify_resource_updated", |_: u64| ())?;
    for name in IGNORED_NOTICES {
        linker.func_wrap(HYPER_MCP, name, || ())?;
    }
    Ok(())
}

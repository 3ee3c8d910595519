//! Runs a fuzz target as a test: on the inputs that are kept for it, or under `run.sh` on those that libFuzzer makes.

/// `inputs` is the target's folder. It holds seeds, and each input that once made it fail.
#[cfg(not(fuzzing))]
pub fn run(inputs: &str, target: fn(&[u8])) {
    let files: Vec<_> = std::fs::read_dir(inputs)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        target(&std::fs::read(file).unwrap());
    }
}

#[cfg(fuzzing)]
pub fn run(inputs: &str, target: fn(&[u8])) {
    use std::ffi::{CString, c_char, c_int};

    type Callback = extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            count: *mut c_int,
            arguments: *mut *mut *mut c_char,
            callback: Callback,
        ) -> c_int;
    }
    static TARGET: std::sync::OnceLock<fn(&[u8])> = std::sync::OnceLock::new();

    // A panic cannot leave this function, so it aborts, and libFuzzer keeps the input.
    extern "C" fn call(data: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes a buffer of this length, which outlives the call.
        TARGET.get().unwrap()(unsafe { std::slice::from_raw_parts(data, length) });
        0
    }

    TARGET.set(target).unwrap();
    let given = std::env::var("FUZZ_ARGUMENTS").unwrap();
    let words = ["fuzz"].into_iter().chain(given.lines()).chain([inputs]);
    let mut arguments: Vec<_> = words
        .map(|word| CString::new(word).unwrap().into_raw())
        .collect();
    // SAFETY: these are that many C strings, and they are never freed.
    let status = unsafe {
        LLVMFuzzerRunDriver(
            &mut (arguments.len() as c_int),
            &mut arguments.as_mut_ptr(),
            call,
        )
    };
    assert_eq!(status, 0);
}

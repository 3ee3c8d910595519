;; A component with doc comments, one function's name in two interfaces, and the later name of wasi:config.
(component
  (import "wasi:config/store@0.2.0-rc.1" (instance
    (type $cases (variant (case "upstream" string) (case "io" string)))
    (export "error" (type $error (eq $cases)))
    (export "get" (func (param "key" string) (result (result (option string) (error $error)))))))
  (core module $code
    (func (export "one") (result i32) i32.const 1)
    (func (export "two") (result i32) i32.const 2))
  (core instance $core (instantiate $code))
  (func $one (result u32) (canon lift (core func $core "one")))
  (func $two (result u32) (canon lift (core func $core "two")))
  (instance $left (export "pick" (func $one)))
  (instance $right (export "pick" (func $two)))
  (export "get-one" (func $one))
  (export "test:sides/left@1.0.0" (instance $left))
  (export "test:sides/right@1.0.0" (instance $right))
  (@custom "package-docs" "\01{"
    "\"worlds\": {\"sides\": {\"docs\": \"Counts.\\n@needs read:.\","
    "  \"func_exports\": {\"get-one\": {\"docs\": \"Gives one.\\n\\n@effect reads\"}}}},"
    "\"interfaces\": {\"left\": {\"funcs\": {\"pick\": {\"docs\": \"Picks the left.\"}}}}}"))

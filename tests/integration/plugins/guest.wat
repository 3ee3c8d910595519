;; A component of the tidecell:tool world. guest.rs fills in the words in capitals.
(component
  (core module $code
    (memory (export "memory") 1)
    (data (i32.const 0) "DATA")
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 32768)
    (func (export "describe") (result i32) PRELUDE i32.const MANIFEST)
    (func (export "call") (param i32 i32 i32 i32) (result i32) i32.const RESULT))
  (core instance $core (instantiate $code))
  (alias core export $core "memory" (core memory $memory))
  (alias core export $core "realloc" (core func $realloc))

  (type $effect (enum "reads" "edits" "acts"))
  (type $tool (record
    (field "name" string) (field "description" string) (field "input-schema" string)
    (field "effect" $effect) (field "extra" (option string))))
  (type $manifest (record
    (field "name" string) (field "version" string) (field "description" string)
    (field "tools" (list $tool)) (field "needs" (list string)) (field "extra" (option string))))
  (type $image (record (field "media-type" string) (field "data" (list u8))))
  (type $content (variant (case "text" string) (case "json" string) (case "image" $image) (case "other" string)))

  (func $describe (result $manifest) (canon lift (core func $core "describe") (memory $memory)))
  (func $call (param "name" string) (param "arguments" string) (result (result (list $content) (error string)))
    (canon lift (core func $core "call") (memory $memory) (realloc $realloc)))
  (instance $tools
    (export "effect" (type $effect)) (export "tool" (type $tool)) (export "manifest" (type $manifest))
    (export "image" (type $image)) (export "content" (type $content))
    (export "describe" (func $describe)) (export "call" (func $call)))
  (export "tidecell:tool/tools@CONTRACT" (instance $tools)))

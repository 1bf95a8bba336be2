"""The files of each fuzzer's parser, as patterns."""

PARSERS = {
    "batches": "src/decode/|src/trace/slice_builder",
    "config": "src/config/ini|src/service/(rule|daemon_config)",
    "control": "src/service/(requests|narrowing)",
    "elf": "src/elf/(elf_file|usdt|cold_part)|src/cpython/(interpreter|offsets)|src/unwind/(demangle|native_file)",
    "filter": "src/filter/expression",
    "json": r"src/formats/(chrome(_events|_own|_play)?|json_stream)\.",
    "machine_code": "src/elf/(guards|machine_code)",
    "options": "src/config/(command_line|options|values)|src/base/parse",
    "patterns": "src/filter/.*pattern",
    "process": "src/cpython/(lines|stacks)|src/heap/|src/dump/values|include/(classes|main_script|names|paths)",
    "request_text": r"sql\.h",
    "store_replies": "src/clickhouse/readers|otlp_reply",
    "trace": "src/perfetto/(.*reader|step_numbers)",
}

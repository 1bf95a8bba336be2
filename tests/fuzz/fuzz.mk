# make fuzz   runs each fuzzer for FUZZ_SECONDS; with -j, several at once. A finding is left in
#             $(BUILD)/fuzz, and the fuzzer repeats it when given that file.
FUZZ_SECONDS ?= 600
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: fuzz fuzzing

fuzz: rig all
	@tools/install-packages fuzz
	python3 -B tests/fuzz/seeds.py $(BUILD)/bpftrace-py $(BUILD)/fuzz/corpus
	@$(MAKE) -s BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link" fuzzing

fuzzing: $(FUZZERS:%=$(BUILD)/fuzz_%) $(FUZZERS:%=fuzzing-%)

$(FUZZERS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(BUILD)/tests/fuzz/support.o \
		$(filter-out $(BUILD)/src/cli/%,$(OBJECTS))
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/fuzz_process: LDFLAGS += -Wl,--wrap=pread

fuzzing-%: $(BUILD)/fuzz_%
	RIG=$(RIG) $< $(FUZZ_FLAGS) -max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=2048 -max_len=16384 -close_fd_mask=2 \
		-artifact_prefix=$(BUILD)/$*- $(BUILD)/corpus/$* 2>$(BUILD)/$*.log || { grep -v "^#[0-9]" $(BUILD)/$*.log | tail -n 60; exit 1; }
	echo "$*: $$(tail -n 1 $(BUILD)/$*.log)"

-include $(wildcard $(BUILD)/tests/fuzz/*.d)

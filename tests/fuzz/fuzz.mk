# make fuzz            runs each fuzzer for FUZZ_SECONDS; with -j, several at once. A finding is left in
#                      $(BUILD)/fuzz, and the fuzzer repeats it when given that file.
# make fuzz-coverage   says how much of each parser the inputs that they have kept reach.
FUZZ_SECONDS ?= 1800
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: fuzz fuzz-coverage fuzzers fuzzing process-seeds

fuzz: rig all
	@tools/install-packages fuzz
	python3 -B tests/fuzz/seeds.py $(BUILD)/bpftrace-py $(BUILD)/fuzz/corpus
	@$(MAKE) -s BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link" fuzzing

fuzz-coverage:
	@$(MAKE) -s BUILD=$(BUILD)/coverage CC=$(CLANG) CFLAGS="-O1 -fprofile-instr-generate -fcoverage-mapping" fuzzers
	RIG=$(RIG) python3 -B tests/fuzz/coverage.py $(BUILD)/coverage $(BUILD)/fuzz/corpus $(FUZZERS)

# ASan clears a whole tree for each input. A small one is quick, and an input can fill it.
fuzzers fuzzing: CPPFLAGS += -DTREE_MOST_NODES=40
fuzzers: $(FUZZERS:%=$(BUILD)/fuzz_%)
fuzzing: $(FUZZERS:%=fuzzing-%)

$(FUZZERS:%=$(BUILD)/fuzz_%): $(BUILD)/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(BUILD)/tests/fuzz/support.o \
		$(filter-out $(BUILD)/src/cli/%,$(OBJECTS))
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/fuzz_batches: $(BUILD)/tests/fuzz/scripted_host.o
$(BUILD)/fuzz_process: LDFLAGS += -Wl,--wrap=pread

process-seeds: $(BUILD)/fuzz_process
	$(SUDO) env RIG=$(RIG) python3 -B tests/fuzz/process_seeds.py $< $(BUILD)/corpus/process

fuzzing-process: process-seeds

fuzzing-%: $(BUILD)/fuzz_%
	RIG=$(RIG) $< $(FUZZ_FLAGS) -max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=2048 -close_fd_mask=2 \
		-max_len=$(if $(filter process,$*),65536,16384) -artifact_prefix=$(BUILD)/$*- \
		-dict=$(BUILD)/corpus/$*.dict $(BUILD)/corpus/$* \
		2>$(BUILD)/$*.log || { grep -v "^#[0-9]" $(BUILD)/$*.log | tail -n 60; exit 1; }
	echo "$*: $$(tail -n 1 $(BUILD)/$*.log)"

-include $(wildcard $(BUILD)/tests/fuzz/*.d)

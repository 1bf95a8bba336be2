# make           builds build/bpftrace-py
# make demo      installs what is missing, builds, and traces an example
# make test      the same, then runs the tests
# make help      lists the rest

BUILD ?= build
CLANG ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin:/sbin" command -v bpftool || echo bpftool)
CFLAGS ?= -O2 -g
RIG ?= /var/cache/bpftrace-py-tests

ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
WARNINGS := -std=gnu11 -Wall -Wextra -Wshadow -Wno-unused-parameter -Wno-missing-field-initializers $(WERROR)
INCLUDES := -D_GNU_SOURCE -Iinclude -Isrc -isystem $(BUILD)
HARDENING := -fPIE -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
LIBRARIES := -lbpf -lelf -ldeflate -ljson-c -pthread

BPF_FLAGS := -target bpf -mcpu=v3 -O2 -g $(WARNINGS) -Iinclude \
	-idirafter /usr/include/$(shell $(CLANG) -print-multiarch 2>/dev/null || $(CC) -print-multiarch 2>/dev/null)
# The user's CFLAGS stay out: the bridge has no libc for a sanitizer or a stack guard to call.
BRIDGE_FLAGS := -O2 $(WARNINGS) -Iinclude -fPIC -ffreestanding -fno-stack-protector -U_FORTIFY_SOURCE \
	-fno-strict-aliasing $(if $(filter aarch64,$(ARCH)),-mno-outline-atomics)

BRIDGE_SOURCES := $(wildcard src/bridge/*.c)
SOURCES := $(filter-out $(BRIDGE_SOURCES) src/target/arch_%.c,$(wildcard src/*/*.c)) src/target/arch_$(ARCH).c
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

.PHONY: all clean help
.DELETE_ON_ERROR:

all: $(BUILD)/bpftrace-py

$(BUILD)/bpftrace-py: $(OBJECTS)
	$(CC) $(CFLAGS) -pie -Wl,-z,relro,-z,now $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) $(INCLUDES) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/src/capture/kernel.o: $(BUILD)/tracer.skel.h
$(BUILD)/src/target/bridge_image.o: $(BUILD)/bridge.so
$(BUILD)/src/target/bridge_image.o: INCLUDES += -DBRIDGE_FILE='"$(BUILD)/bridge.so"'

$(BUILD)/tracer.bpf.o: $(wildcard bpf/* include/*)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ bpf/tracer.bpf.c

# Linking drops the DWARF, which would otherwise be embedded in the program.
$(BUILD)/tracer.skel.h: $(BUILD)/tracer.bpf.o
	$(BPFTOOL) gen object $(BUILD)/tracer.linked.o $<
	$(BPFTOOL) gen skeleton $(BUILD)/tracer.linked.o name tracer_bpf >$@

$(BUILD)/bridge.so: $(wildcard src/bridge/* include/*)
	@mkdir -p $(@D)
	$(CC) $(BRIDGE_FLAGS) -shared -nostdlib -Wl,-T,src/bridge/bridge.ld,--no-undefined,--build-id=none \
		-Wl,-z,max-page-size=65536 -o $@ $(BRIDGE_SOURCES)

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)

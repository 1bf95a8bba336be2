# The static program and its packages, built on Debian 12. All of them are reproducible, given the
# same commit and the same versions of Debian's packages.

ARCHES ?= x86_64 aarch64
# Lazy, since a plain build has no need of git.
MAINTAINER ?= $(shell git log -1 --format='%an <%ae>' 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(or $(shell git log -1 --format=%ct 2>/dev/null),1767225600)
RELEASE_ENV = SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) MAINTAINER="$(MAINTAINER)" VERSION=$(VERSION) LC_ALL=C TZ=UTC
TAR = tar -c --sort=name --mtime=@$(SOURCE_DATE_EPOCH) --mode=u=rwX,go=rX --owner=0 --group=0 --numeric-owner
HATCH = $(RELEASE_ENV) /usr/bin/python3 -Bm hatchling build --directory $(abspath $(DIST))

# With SYSROOT, this makefile builds the static program for CC's architecture.
ifdef SYSROOT
# Else our CC would replace the one that a library was configured with.
MAKEOVERRIDES :=
WRAPPED := dlopen __libc_dlopen_mode getpwuid getpwnam getgrnam getgrouplist
OWN_LIBRARIES := $(BUILD)/made-curl $(BUILD)/made-libmicrohttpd
INCLUDES += --sysroot=$(SYSROOT) -DSTATIC_PROGRAM -ffunction-sections -ffile-prefix-map=$(CURDIR)=.
BRIDGE_FLAGS += --sysroot=$(SYSROOT)
BPF_FLAGS += -nostdlibinc -isystem $(SYSROOT)/usr/include -isystem $(SYSROOT)/usr/include/$(ARCH)-linux-gnu \
	-ffile-prefix-map=$(SYSROOT)= -ffile-prefix-map=$(CURDIR)=. -fdebug-compilation-dir=.
override CFLAGS := -O2
override LDFLAGS := --sysroot=$(SYSROOT) $(addsuffix $(SYSROOT)/usr/lib/$(ARCH)-linux-gnu,-B -L) -s -Wl,--gc-sections,-Map=$(BUILD)/link.map \
	$(WRAPPED:%=-Wl,--wrap=%)
LIBRARIES := -Wl,--start-group $(LIBRARIES) -lmicrohttpd -lcurl -lssl -lcrypto -lzstd -llzma -lbz2 -lm -Wl,--end-group

$(BUILD)/bpftrace-py: $(OWN_LIBRARIES)
$(OBJECTS) $(OWN_LIBRARIES): $(SYSROOT)/versions
# A release is never made of files that were compiled with other flags.
$(OBJECTS) $(BUILD)/bridge.so $(BUILD)/tracer.bpf.o: $(SYSROOT)/versions Makefile $(PACKAGING)/dist.mk
$(BUILD)/made-%: $(PACKAGING)/make-library | $(BUILD)/tools-found
	+$< $* $(ARCH) $(SYSROOT)
	touch $@
$(BUILD)/NOTICES: $(BUILD)/bpftrace-py $(PACKAGING)/make-notices LICENSE
	$(PACKAGING)/make-notices $(SYSROOT) $(BUILD)/link.map >$@
else

sysroot = $(abspath $(BUILD))/sysroot-$1
static = $(BUILD)/static-$1
make_static = $(RELEASE_ENV) $(MAKE) -s BUILD=$(call static,$1) SYSROOT=$(call sysroot,$1) CC=$1-linux-gnu-gcc
# The manual pages come from the program that this host can run.
stage = rm -rf $(BUILD)/stage && umask 022 && $(call make_static,$(HOST_ARCH)) install PREFIX=/usr DESTDIR=$(BUILD)/stage \
	PROGRAM=$(call static,$1)/bpftrace-py NOTICES=$(call static,$1)/NOTICES

.PHONY: dist static wheel deb rpm image sdist chart version dist-tools test-static test-fleet test-dist
.NOTPARALLEL: dist
.PRECIOUS: $(call sysroot,%)/versions

static wheel deb rpm image: %: %-$(HOST_ARCH) ;

dist: $(foreach kind,wheel deb rpm image,$(ARCHES:%=$(kind)-%)) sdist chart
	$(MAKE) -sB $(PURE_WHEEL)
	$(TAR) -f $(DIST)/bpftrace-py-$(VERSION)-library-sources.tar -C $(call sysroot,$(HOST_ARCH)) sources
	cd $(DIST) && chmod a+r * && sha256sum bpftrace* >SHA256SUMS

$(call sysroot,%)/versions: $(PACKAGING)/make-sysroot $(PACKAGING)/libraries.txt
	$< $* $(@D)

tools-%:
	@tools/install-packages wheel $(if $(filter $(HOST_ARCH),$*),,cross)

dist-tools:
	@tools/install-packages dist

static-%: tools-%
	@$(MAKE) -s $(call sysroot,$*)/versions
	$(call make_static,$*) -j$(JOBS) $(call static,$*)/NOTICES
	install -D $(call static,$*)/bpftrace-py $(DIST)/bpftrace-py-$(VERSION)-$*
	install -m 644 $(call static,$*)/NOTICES $(DIST)/bpftrace-py-$(VERSION)-$*.NOTICES.txt

wheel-%: static-%
	BPFTRACE_PY_STATIC=$(call static,$*) BPFTRACE_PY_ARCH=$* $(HATCH) -t wheel
	@chmod 644 $(DIST)/*.whl

deb-%: static-% static-$(HOST_ARCH) dist-tools
	$(call stage,$*)
	$(RELEASE_ENV) $(PACKAGING)/make-deb $* $(BUILD)/stage $(DIST)

rpm-%: static-% static-$(HOST_ARCH) dist-tools
	$(call stage,$*) ZSH_COMPLETIONS=site-functions
	$(RELEASE_ENV) $(PACKAGING)/make-rpm $* $(BUILD)/stage $(DIST)

image-%: static-% static-$(HOST_ARCH) dist-tools
	$(call stage,$*)
	$(RELEASE_ENV) $(PACKAGING)/make-image $* $(BUILD)/stage $(call sysroot,$*) $(DIST)

chart:
	rm -rf $(BUILD)/chart && mkdir -p $(BUILD)/chart $(DIST) && cp -r $(PACKAGING)/chart $(BUILD)/chart/bpftrace-py
	sed -i '/^#/d; s/: 0\.0\.0$$/: $(VERSION)/' $(BUILD)/chart/bpftrace-py/Chart.yaml
	$(TAR) -C $(BUILD)/chart bpftrace-py | gzip -9n >$(DIST)/bpftrace-py-$(VERSION).tgz

version:
	@echo $(VERSION)

sdist: tools-$(HOST_ARCH)
	$(HATCH) -t sdist

$(PURE_WHEEL): src/python/pyproject.toml $(wildcard src/python/bpftrace_py/*)
	cd src/python && $(HATCH) -t wheel

test-static: rig all $(BUILD)/unit/layout_of $(PURE_WHEEL) static
	$(subst BPFTRACE_PY=$(BUILD),BPFTRACE_PY=$(call static,$(HOST_ARCH)),$(PYTEST)) -n 4 --dist worksteal -m 'not matrix' tests/e2e

test-fleet: rig all image chart
	@tools/install-packages fleet vm
	@$(SUDO) tools/make-attach-rig $(RIG) kubernetes receiver
	$(SUDO) tools/make-kubernetes-guest $(RIG) $(RIG)/guest-kubernetes
	$(PYTEST) -rP tests/fleet

test-dist: rig dist
	@tools/install-packages test-dist
	$(SUDO) tools/make-dist-rig $(RIG)
	$(PYTEST) -rP tests/dist
endif

PREFIX ?= /usr/local
PACKAGING := tools/packaging
PROGRAM ?= $(BUILD)/bpftrace-py
ZSH_COMPLETIONS ?= $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)
PAGES := $(BUILD)/bpftrace-py.1 $(BUILD)/bpftrace-py-dump.1 $(BUILD)/bpftrace-py-report.1 $(BUILD)/bpftrace-py-export.1 \
	$(BUILD)/bpftrace-py-daemon.8

# MODE:SOURCE:PLACE, under PREFIX
INSTALLED := 755:$(PROGRAM):bin/bpftrace-py \
	755:$(PACKAGING)/upload:libexec/bpftrace-py/upload \
	644:$(PACKAGING)/sysusers.conf:lib/sysusers.d/bpftrace-py.conf \
	644:$(PACKAGING)/tmpfiles.conf:lib/tmpfiles.d/bpftrace-py.conf \
	644:$(PACKAGING)/completion.bash:share/bash-completion/completions/bpftrace-py \
	644:$(PACKAGING)/completion.zsh:share/zsh/$(ZSH_COMPLETIONS)/_bpftrace-py \
	644:$(or $(NOTICES),LICENSE):share/doc/bpftrace-py/copyright \
	644:CHANGELOG.md:share/doc/bpftrace-py/CHANGELOG.md \
	$(foreach file,$(wildcard $(PACKAGING)/bpftrace-py*),644:$(file):lib/systemd/system/$(notdir $(file))) \
	$(foreach file,$(wildcard $(PACKAGING)/examples/*),644:$(file):share/doc/bpftrace-py/examples/$(notdir $(file))) \
	$(foreach file,$(wildcard docs/*),644:$(file):share/doc/bpftrace-py/$(notdir $(file))) \
	$(foreach file,$(PAGES),644:$(file):share/man/man$(subst .,,$(suffix $(file)))/$(notdir $(file)))
part = $(word $1,$(subst :, ,$2))
CONFIG := $(DESTDIR)/etc/bpftrace-py

.PHONY: install uninstall

$(BUILD)/bpftrace-py.1: ABOUT = trace every call in Python programs
$(BUILD)/bpftrace-py-dump.1: ABOUT = print where Python threads and tasks are
$(BUILD)/bpftrace-py-report.1: ABOUT = report on, convert, merge and view traces
$(BUILD)/bpftrace-py-export.1: ABOUT = send traces to OTLP or ClickHouse, and serve metrics
$(BUILD)/bpftrace-py-daemon.8: ABOUT = trace Python services by rules
$(PAGES): $(BUILD)/bpftrace-py
	printf '[NAME]\n%s \\- %s\n[SEE ALSO]\nThe manual, in share/doc/bpftrace-py.\n' $(basename $(@F)) '$(ABOUT)' | \
		help2man --no-info --section $(subst .,,$(suffix $@)) --include /dev/stdin --output $@ \
		--help-option '$(word 3,$(subst -, ,$(basename $(@F)))) --help' $(abspath $<)

# The config is under /etc, so only a PREFIX of the system's gets one. It is never replaced or removed.
install: all $(PAGES)
	@$(foreach entry,$(INSTALLED),install -Dm $(call part,1,$(entry)) $(call part,2,$(entry)) "$(DESTDIR)$(PREFIX)/$(call part,3,$(entry))" &&) true
	@sed -i 's|@BINDIR@|$(PREFIX)/bin|; s|@LIBEXECDIR@|$(PREFIX)/libexec|' "$(DESTDIR)$(PREFIX)"/lib/systemd/system/bpftrace-py*.service
	$(if $(filter /usr /usr/local,$(PREFIX)),install -dm 755 "$(CONFIG)/conf.d" && \
		{ [ -e "$(CONFIG)/daemon.ini" ] || install -m 644 $(PACKAGING)/daemon.ini "$(CONFIG)"; })

uninstall:
	@rm -f $(foreach entry,$(INSTALLED),"$(DESTDIR)$(PREFIX)/$(call part,3,$(entry))")
	@rm -rf "$(DESTDIR)$(PREFIX)/share/doc/bpftrace-py" "$(DESTDIR)$(PREFIX)/libexec/bpftrace-py"

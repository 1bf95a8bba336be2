/* Each segment is at its own file offset, so that one mmap() call loads it. */
PHDRS {
	text PT_LOAD FILEHDR PHDRS FLAGS(5);
	data PT_LOAD FLAGS(6);
	port_text PT_LOAD FLAGS(5);
	port_data PT_LOAD FLAGS(6);
}

SECTIONS {
	. = SIZEOF_HEADERS;
	.text : { *(.text*) *(.rodata*) } :text
	.rela.dyn : { *(.rela*) }
	.dynsym : { *(.dynsym) }
	.dynstr : { *(.dynstr) }
	.gnu.hash : { *(.gnu.hash) }
	.hash : { *(.hash) }

	. = ALIGN(65536); /* the largest page */
	bridge_data = .;
	.dynamic : { *(.dynamic) } :data
	.data : { *(.got*) *(.data*) *(.bss*) *(COMMON) BYTE(0) }
	/* A capture maps these two pages at any of the ports. */
	. = ALIGN(65536);
	bridge_ports = .;
	HIDDEN(bridge_hidden_ports = .);
	.port.text : { *(.port.text) } :port_text
	. = ALIGN(65536);
	.port.data : { *(.port.data) } :port_data

	.note.stapsdt 0 : { *(.note.stapsdt) }
	/DISCARD/ : { *(.eh_frame*) *(.note.gnu*) *(.note.GNU-stack) *(.comment) }
}

ASSERT(SIZEOF(.rela.dyn) == 0, "the bridge must need no relocation")

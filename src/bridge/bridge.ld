/* Two segments, each at its own file offset, so that two mmap() calls load the bridge. */
PHDRS {
	text PT_LOAD FILEHDR PHDRS FLAGS(5);
	data PT_LOAD FLAGS(6);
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
	bridge_end = .;

	.note.stapsdt 0 : { *(.note.stapsdt) }
	/DISCARD/ : { *(.eh_frame*) *(.note.gnu*) *(.note.GNU-stack) *(.comment) }
}

ASSERT(SIZEOF(.rela.dyn) == 0, "the bridge must need no relocation")

/* A seed for fuzz_elf.c: as much of an interpreter as we look at, in a few kilobytes. */

#define PROBE(name, semaphore, arguments)                                                                               \
	__asm__("1: nop\n.pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n.4byte 8, 3f-2f, 3\n.asciz \"stapsdt\"\n" \
		"2: .8byte 1b, 0, " semaphore "\n.asciz \"python\", \"" name "\", \"" arguments                         \
		"\"\n3: .balign 4\n.popsection")

#define GUARDED_PROBE(name, index, arguments)                               \
	do {                                                                \
		if (semaphores[index]) {                                    \
			PyUnicode_AsUTF8(text);                             \
			PROBE(name, "semaphores + 2 * " #index, arguments); \
		}                                                           \
	} while (0)

__attribute__((visibility("hidden"), section(".probes"))) volatile unsigned short semaphores[4];
const char *PyUnicode_AsUTF8(void *text);

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#ifdef VERSION
const unsigned long Py_Version = VERSION;
#endif
const char PyFrame_GetCode[] = "3.9.2";
char PyImport_Inittab[8];
/* "xdebugpy", a version, and as much of 3.15's _Py_DebugOffsets as is checked. */
__attribute__((section(".PyRuntime"))) unsigned long _PyRuntime[96] = {
	0x7970677562656478, 0x30f00f0, [5] = 8, [31] = 8, [49] = 8, 16, [90] = 16
};

void *_PyInterpreterState_GetEvalFrameFunc(void **interpreter)
{
	return interpreter[100];
}

void _PyEval_EvalFrameDefault(void *text)
{
	GUARDED_PROBE("function__entry", 0, "8@%rbp 8@-16(%r12) -4@$7");
	GUARDED_PROBE("function__return", 1, "8@%rbx 8@8(%rsp) -4@$5");
	PROBE("gc__start", "0", "-4@%eax");
	PROBE("gc__done", "0", "8@[sp, 16]");
}

void Py_GetVersion(void *text)
{
	GUARDED_PROBE("import__find__load__start", 2, "8@%rax");
	GUARDED_PROBE("import__find__load__done", 3, "8@%rax");
	PROBE("audit", "0", "8@%rbx");
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

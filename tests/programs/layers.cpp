// C++ that calls back into Python, and a function with the name that Rust would give it.
extern "C" void rust_spin(long turns) __asm__("_ZN6engine4spin17h0123456789abcdefE");

extern "C" __attribute__((noinline)) void rust_spin(long turns)
{
	for (volatile long i = 0; i < turns; i = i + 1)
		;
}

namespace shapes
{
template <typename T> struct Walker {
	__attribute__((noinline)) static T visit(void (*callback)(), T turns)
	{
		callback();
		return turns + 1;
	}
};
}

static __attribute__((noinline)) long hidden_helper(long turns)
{
	rust_spin(turns);
	return turns + 1;
}

extern "C" long calls_back(void (*callback)(), long turns)
{
	return shapes::Walker<long>::visit(callback, turns) + 1;
}

extern "C" long spins(long turns)
{
	return hidden_helper(turns) + 1;
}

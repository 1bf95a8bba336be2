/* An extension module that makes its own calls of prctl() and syscall(). */
#include <Python.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static PyObject *call(PyObject *module, PyObject *arguments)
{
	long number, a[6] = { 0 };

	if (!PyArg_ParseTuple(arguments, "l|llllll", &number, a, a + 1, a + 2, a + 3, a + 4, a + 5))
		return NULL;
	return PyLong_FromLong(number < 0 ? prctl((int)a[0], a[1], a[2], a[3], a[4]) :
					    syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]));
}

static PyMethodDef methods[] = { { "call", call, METH_VARARGS }, { 0 } };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, "confine", .m_methods = methods };

PyMODINIT_FUNC PyInit_confine(void)
{
	return PyModuleDef_Init(&module);
}

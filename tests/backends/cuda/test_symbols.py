import pytest

from hotshape.backends.cuda.watching.symbols import readable

ADD = "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_15CUDAFunctor_addIfEEiEEviT0_T1_"


def test_a_mangled_name_begins_with_what_the_kernel_does():
    assert readable(ADD).startswith("vectorized_elementwise_kernel<8, CUDAFunctor_add<float>, int>(int, ")


@pytest.mark.parametrize("name", ["nvjet_tst_64x8", "f", "?", ADD[:40]])
def test_other_names_stay(name):
    assert readable(name) == name

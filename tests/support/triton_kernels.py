import triton
import triton.language as tl


@triton.jit
def scale(source, out, factor, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + at, mask=at < count) * factor, mask=at < count)

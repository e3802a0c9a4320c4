import numpy as np
import pytest


def _signal(shape, dtype):
    parts = np.random.default_rng(0).normal(size=(2, *shape)) * 9
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex64"])
def test_transforms_are_numpys_bit_for_bit(agree, dtype):
    agree(
        """
        np.fft.fft(x), np.fft.ifft(x, 9, 0), np.fft.fft(x, 3, norm='ortho'), np.fft.ifft(x, norm='forward')
        np.fft.rfft(x.real), np.fft.rfft(x.real, 8, 1, 'forward'), np.fft.irfft(x), np.fft.irfft(x, 7, 0, 'ortho')
        np.fft.hfft(x, 5), np.fft.ihfft(x.real, norm='forward'), np.fft.fft(x[:0]), np.fft.fft(x[:0], 2, 0)
        np.fft.fft2(x), np.fft.ifft2(x, (2, -1)), np.fft.rfft2(x.real), np.fft.irfft2(x)
        np.fft.fftn(x, axes=(0, 0)), np.fft.ifftn(x), np.fft.rfftn(x.real, (4, 3), (2, 0)), np.fft.irfftn(x)
        """,
        {"x": _signal((3, 4, 5), dtype)},
    )


def test_out_helpers_and_errors(agree):
    agree(
        """
        y = z.copy(); np.fft.fft(y, out=y) is y, y  |  y = z * 0; np.fft.fftn(z, out=y); y
        y = np.zeros((4, 8)); np.fft.irfft(z, out=y); y  |  y = z[:, :3] * 0; np.fft.ihfft(z.real, out=y); y
        np.fft.fftshift(z), np.fft.ifftshift(z), np.fft.fftshift(z, 1), np.fft.ifftshift(z, (-1,)), np.fft.fft(z.T)
        np.fft.fftfreq(5, d), np.fft.fftfreq(n, d), np.fft.rfftfreq(n, d), np.fft.fftfreq(n), np.fft.fft(z, n)
        np.fft.irfft(z, (z.real > 0).sum()), np.fft.fftn(z, axes=()), np.fft.fft([d, 1, 2])
        ! np.fft.fft(z, 0)  |  ! np.fft.fft(z[:, :0])  |  ! np.fft.fft(z, axis=2)  |  ! np.fft.fft(z, 2, 2)
        ! np.fft.fft(z[0, 0])  |  ! np.fft.fft(z, norm='none')  |  ! np.fft.rfft(z)  |  ! np.fft.irfft(z[:, :1])
        ! np.fft.fft(z, out=z[:, 1:])  |  ! np.fft.fft(z, out=z.real)  |  ! np.fft.fftn(z, (2,), (0, 1))
        ! np.fft.fft2(z[0])  |  ! np.fft.fftfreq(d)  |  ! np.fft.fftfreq(0, d)  |  ! np.fft.fft(z, d)
        """,
        *({"z": _signal((4, 5), complex), "d": 0.3, "n": n} for n in (6, 3)),
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.fft.fft(v), np.fft.irfft(np.fft.rfft(v), len(v)), np.fft.fft2(m), np.fft.fftfreq(len(v), 0.1)
        np.fft.rfft(v, 7), np.fft.fft(v, 2 * len(v) + 1), np.fft.fftshift(m)  |  np.fft.irfft(v)
        """
    )

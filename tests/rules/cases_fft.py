"""`numpy.fft` and `scipy.fft`."""

import numpy as np
import scipy.fft
from numpy import fft

from rules.cases_linalg import complex_, real
from rules.samples import ZM, M
from rules.table import case


def with_out(transform, x):
    room = np.zeros_like(transform(x))
    return transform(x, out=room), room


def in_place(x):
    y = x * x
    fft.fft(y, None, 0, "ortho", y)
    return y


CASES = [
    case(lambda x: [with_out(f, x) for f in (fft.fft, fft.ifft, fft.irfft, fft.hfft)], ZM),
    case(lambda x: [with_out(f, x) for f in (fft.rfft, fft.ihfft, fft.rfft2, fft.rfftn)], M),
    case(lambda x: [with_out(f, x) for f in (fft.fft2, fft.ifft2, fft.irfft2)], ZM),
    case(lambda x: [with_out(f, x) for f in (fft.fftn, fft.ifftn, fft.irfftn)], ZM),
    case(lambda x: fft.fftn(x, (3, 5), (0, 1), out=np.empty((3, 5), complex)), M),
    case(lambda x: fft.irfftn(x, (2, 5), (0, 1), out=np.empty((2, 5))), ZM),
    case(in_place, ZM),
    case(lambda x: (fft.fft(x), fft.fft(x, 3, 0, "ortho"), fft.fft(x, n=3, norm="forward")), real(2, 5)),
    case(lambda x: (fft.ifft(x), fft.ifft(x, 7), fft.ifft(x, axis=0, norm="forward")), complex_(2, 5)),
    case(lambda x: (fft.rfft(x), fft.rfft(x, 8), fft.rfft(x, 3, 0, "ortho"), fft.rfft(x, 2)), real(4, 5)),
    case(lambda x: fft.irfft(fft.rfft(x, norm="forward") ** 2), real(6).astype("f")),
    case(lambda x: (fft.irfft(x), fft.irfft(x, 9), fft.irfft(x, 4), fft.irfft(x, 5, 0)), complex_(3, 4)),
    case(lambda x: (fft.hfft(x), fft.hfft(x, 5, 0, "ortho"), fft.ihfft(x.real, 6)), complex_(3, 4)),
    case(lambda x: (fft.fftn(x), fft.fftn(x, (3, 2), (0, 2)), fft.ifftn(x, norm="ortho")), complex_(2, 3, 4)),
    case(lambda x: (fft.fft2(x), fft.ifft2(x, (2, 5)), fft.fft2(x, axes=(1, 1))), real(2, 3, 4)),
    case(lambda x: (fft.rfftn(x), fft.rfftn(x, (5, -1), (2, 1)), fft.rfft2(x, (2, 5))), real(2, 3, 4)),
    case(lambda x: (fft.irfftn(x), fft.irfftn(x, (5, 3), (2, 0)), fft.irfft2(x, (2, 9))), complex_(2, 3, 4)),
    case(lambda x: (fft.rfftn(x), fft.irfftn(x)), real(5)),
    case(lambda x: (fft.fftshift(x), fft.ifftshift(x, axes=1)), real(3, 5)),
    case(lambda d: (fft.fftfreq(5, d), fft.fftfreq(4, d), fft.rfftfreq(6, d=d)), 0.3),
    case(lambda x: (scipy.fft.fft(x, 4), scipy.fft.ifft(x), scipy.fft.irfft(x)), complex_(2, 5)),
    case(lambda x: (scipy.fft.rfft(x), scipy.fft.hfft(x), scipy.fft.ihfft(x)), real(2, 5)),
    case(lambda x: (scipy.fft.fft2(x), scipy.fft.ifft2(x), scipy.fft.irfft2(x, (3, 4))), complex_(2, 5)),
    case(lambda x: (scipy.fft.fftn(x, (3,)), scipy.fft.ifftn(x), scipy.fft.irfftn(x)), complex_(2, 5)),
    case(lambda x: (scipy.fft.rfft2(x), scipy.fft.rfftn(x, (3, 4), norm="ortho")), real(2, 5)),
    case(lambda x: (scipy.fft.fftshift(x), scipy.fft.ifftshift(x, 1)), real(3, 5)),
    case(lambda x: [scipy.fft.dct(x, t, norm=n) for t in (1, 2, 3, 4) for n in (None, "ortho")], real(2, 5)),
    case(lambda x: [scipy.fft.idct(x, t, 4, 0, n) for t in (1, 2, 3) for n in (None, "ortho")], real(3, 2)),
    case(lambda x: (scipy.fft.dctn(x, norm="ortho"), scipy.fft.idctn(x, 3, norm="ortho")), real(3, 4)),
    case(lambda x: (scipy.fft.fftn(x, 5, 1), scipy.fft.irfftn(x, axes=0)), complex_(3, 4)),
    case(lambda x: scipy.fft.rfftn(x, 4, 0), real(3, 4)),
]

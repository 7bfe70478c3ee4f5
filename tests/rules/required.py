"""The functions that cover 99% of a census of numerical Python, and all that Autograd differentiates."""


def within(prefix, names):
    return [f"{prefix}.{name}" for name in names.split()]


NUMPY = """abs add add.at add.outer angle append apply_along_axis apply_over_axes arccos arccosh arcsin
arcsinh arctan arctan2 arctanh array array_split asanyarray asarray ascontiguousarray astype atleast_1d
atleast_2d atleast_3d average bincount broadcast_arrays broadcast_to c_ clip column_stack concatenate conj
convolve copy copysign copyto corrcoef cos cosh cov cross cumprod cumsum deg2rad degrees delete diag diagflat
diagonal diff divide dot dsplit dstack einsum exp exp2 expand_dims expm1 fabs fill_diagonal flip fliplr flipud
fmax fmin fmod full full_like gradient hsplit hstack hypot imag inner insert interp kron linspace log log10
log1p log2 logaddexp logaddexp2 matmul max maximum mean median meshgrid min minimum mod moveaxis multiply
nan_to_num nanmax nansum negative outer pad partition percentile permute_dims piecewise polyfit
polynomial.polynomial.polyfit polyval power prod quantile r_
rad2deg radians ravel real real_if_close reciprocal repeat reshape roll rollaxis rot90 select sin sinc sinh
sort split sqrt square squeeze stack std subtract sum swapaxes take tan tanh tensordot tile trace transpose
tril triu var vectorize.__call__ vsplit vstack where"""
MATH = """acos acosh asin asinh atan atan2 atanh copysign cos cosh degrees erf erfc exp expm1 fabs fmod gamma
hypot lgamma log log10 log1p log2 pow prod radians sin sinh sqrt tan tanh"""
LINALG = "cholesky cond det eig eigh eigvals inv lstsq matrix_power norm pinv slogdet solve svd"
FFT = "fft fft2 fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 irfftn rfft rfft2 rfftn"
SCIPY_LINALG = """block_diag cholesky det eig eigvals expm hankel inv pinv qr solve solve_banded
solve_discrete_are solve_discrete_lyapunov solve_sylvester solve_triangular sqrtm svd toeplitz"""
SPECIAL = """beta betainc betaln binom digamma erf erfc erfcinv erfinv exp10 expit expm1 gamma gammainc
gammaincc gammaln gammasgn i0 i1 iv ive j0 j1 jn loggamma logit logsumexp multigammaln polygamma rgamma y0 y1
yn"""
STATS = """beta.cdf beta.logpdf beta.pdf chi2.cdf chi2.logpdf chi2.pdf dirichlet.logpdf dirichlet.pdf
gamma.cdf gamma.logpdf gamma.pdf multivariate_normal.entropy multivariate_normal.logpdf
multivariate_normal.pdf norm.cdf norm.logcdf norm.logpdf norm.logsf norm.pdf norm.sf poisson.cdf
poisson.logpmf poisson.pmf t.cdf t.logcdf t.logpdf t.pdf"""
OTHER_SCIPY = """integrate.odeint integrate.quad integrate.trapezoid optimize.brentq signal.convolve
sparse.linalg.spsolve spatial.distance.cdist spatial.distance.pdist"""

REQUIRED_FUNCTIONS = [
    *NUMPY.split(),
    *within("math", MATH),
    *within("linalg", LINALG),
    *within("fft", FFT),
    *within("scipy.linalg", SCIPY_LINALG),
    *within("scipy.special", SPECIAL),
    *within("scipy.stats", STATS),
    *within("scipy", OTHER_SCIPY),
]
METHODS = """T astype clip conj conjugate copy cumsum diagonal dot fill flatten imag item max mean min ravel
real reshape sort squeeze std sum swapaxes take tolist transpose var"""
REQUIRED_METHODS = METHODS.split()

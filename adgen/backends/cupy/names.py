"""What CuPy 14 has of NumPy and SciPy, and where it differs. Usable without CuPy installed.

Every key and argument is the public NumPy or SciPy name, such as "numpy.linalg.solve". The tables list what
exists, so that a name which NumPy adds later counts as missing.
"""

from collections.abc import Iterable

_UFUNCS = {
    "numpy": """abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh
        atan atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
        bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide
        divmod equal exp exp2 expm1 fabs fix float_power floor floor_divide fmax fmin fmod frexp gcd greater
        greater_equal heaviside hypot i0 invert isfinite isinf isnan lcm ldexp left_shift less less_equal log
        log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum
        mod modf multiply negative nextafter not_equal positive pow power rad2deg radians reciprocal remainder
        right_shift rint sign signbit sin sinc sinh sqrt square subtract tan tanh true_divide trunc""",
    "scipy.special": """agm bdtr bdtrc bdtri beta betainc betaincinv betaln binom boxcox boxcox1p cbrt chdtr
        chdtrc chdtri cosdg cosm1 cotdg dawsn digamma ellipeinc ellipj ellipk ellipkinc ellipkm1 entr erf erfc
        erfcinv erfcx erfi erfinv exp1 exp10 exp2 expi expit expm1 expn exprel fdtr fdtrc fdtri gamma gammainc
        gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc huber i0 i0e i1 i1e inv_boxcox
        inv_boxcox1p j0 j1 k0 k0e k1 k1e kl_div log1p log_expit log_ndtr loggamma logit lpmv nbdtr nbdtrc
        nbdtri ndtr ndtri ndtri_exp owens_t pdtr pdtrc pdtri poch pseudo_huber psi radian rel_entr rgamma
        shichi sici sinc sindg tandg tklmbda voigt_profile wofz wright_bessel xlog1py xlogy y0 y1 yn zeta
        zetac""",
}

_OTHER_MODULE_MEMBERS = {
    "numpy": """all allclose amax amin angle any append apply_along_axis apply_over_axes arange argmax argmin
        argpartition argsort argwhere around array array2string array_equal array_equiv array_repr array_split
        array_str asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype atleast_1d
        atleast_2d atleast_3d average bartlett base_repr binary_repr bincount blackman bool bool_ broadcast
        broadcast_arrays broadcast_shapes broadcast_to byte c_ can_cast cdouble choose clip column_stack
        common_type complex128 complex64 complexfloating compress concat concatenate convolve copy copyto
        corrcoef correlate count_nonzero cov cross csingle cumprod cumsum cumulative_prod cumulative_sum
        delete diag diag_indices diag_indices_from diagflat diagonal diff digitize dot double dsplit dstack
        dtype e ediff1d einsum empty empty_like euler_gamma expand_dims extract eye fill_diagonal finfo
        flatiter flatnonzero flip fliplr flipud float16 float32 float64 floating format_float_positional
        format_float_scientific from_dlpack frombuffer fromfile fromfunction fromiter fromstring full
        full_like generic genfromtxt get_printoptions gradient half hamming hanning histogram histogram2d
        histogramdd hsplit hstack identity iinfo imag index_exp indices inexact inf inner int16 int32 int64
        int8 int_ intc integer interp intersect1d intp isclose iscomplex iscomplexobj isdtype isfortran isin
        isneginf isposinf isreal isrealobj isscalar issubdtype iterable ix_ kaiser kron lexsort linspace load
        loadtxt logspace long longlong mask_indices matmul matrix_transpose max may_share_memory mean median
        meshgrid mgrid min min_scalar_type mintypecode moveaxis nan nan_to_num nanargmax nanargmin nancumprod
        nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar ndarray ndim ndindex newaxis
        nonzero number ogrid ones ones_like outer packbits pad partition percentile permute_dims pi piecewise
        place poly poly1d polyadd polyfit polymul polysub polyval printoptions prod promote_types ptp put
        put_along_axis putmask quantile r_ ravel ravel_multi_index real real_if_close repeat require reshape
        resize result_type roll rollaxis roots rot90 round row_stack s_ save savetxt savez savez_compressed
        searchsorted select set_printoptions setdiff1d setxor1d shape shares_memory short show_config
        signedinteger single size sort sort_complex split squeeze stack std sum swapaxes take take_along_axis
        tensordot tile trace transpose trapezoid tri tril tril_indices tril_indices_from trim_zeros triu
        triu_indices triu_indices_from typename ubyte ufunc uint uint16 uint32 uint64 uint8 uintc uintp ulong
        ulonglong union1d unique unique_all unique_counts unique_inverse unique_values unpackbits
        unravel_index unsignedinteger unwrap ushort vander var vdot vectorize vsplit vstack where zeros
        zeros_like""",
    "numpy.exceptions": """AxisError ComplexWarning ModuleDeprecationWarning RankWarning TooHardError
        VisibleDeprecationWarning""",
    "numpy.fft": """fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
        rfft rfft2 rfftfreq rfftn""",
    "numpy.lib": "",
    "numpy.lib.stride_tricks": "as_strided sliding_window_view",
    "numpy.linalg": """LinAlgError cholesky cond cross det eig eigh eigvals eigvalsh inv lstsq matmul
        matrix_power matrix_rank matrix_transpose norm pinv qr slogdet solve svd tensordot tensorinv
        tensorsolve""",
    "numpy.polynomial": "",
    "numpy.polynomial.polynomial": "polycompanion polyval polyvalfromroots polyvander",
    "numpy.random": """BitGenerator Generator RandomState beta binomial bytes chisquare choice default_rng
        dirichlet exponential f gamma geometric gumbel hypergeometric laplace logistic lognormal logseries
        multinomial multivariate_normal negative_binomial noncentral_chisquare noncentral_f normal pareto
        permutation poisson power rand randint randn random random_integers random_sample ranf rayleigh sample
        seed shuffle standard_cauchy standard_exponential standard_gamma standard_normal standard_t triangular
        uniform vonmises wald weibull zipf""",
    "numpy.testing": """assert_allclose assert_array_almost_equal assert_array_almost_equal_nulp
        assert_array_equal assert_array_less assert_array_max_ulp assert_warns""",
    "scipy": "",
    "scipy.fft": """dct dctn dst dstn fft fft2 fftfreq fftn fftshift fht hfft hfft2 hfftn idct idctn idst
        idstn ifft ifft2 ifftn ifftshift ifht ihfft ihfft2 ihfftn irfft irfft2 irfftn next_fast_len rfft rfft2
        rfftfreq rfftn""",
    "scipy.fftpack": "fft fft2 fftn ifft ifft2 ifftn irfft rfft",
    "scipy.interpolate": """Akima1DInterpolator BPoly BSpline BarycentricInterpolator
        CloughTocher2DInterpolator CubicHermiteSpline CubicSpline InterpolatedUnivariateSpline
        KroghInterpolator LSQUnivariateSpline LinearNDInterpolator NdBSpline NdPPoly NearestNDInterpolator
        PPoly PchipInterpolator RBFInterpolator RegularGridInterpolator UnivariateSpline
        barycentric_interpolate interp1d interpn krogh_interpolate make_interp_spline make_lsq_spline pchip
        pchip_interpolate splantider splder""",
    "scipy.linalg": """bandwidth block_diag circulant companion convolution_matrix dft expm fiedler
        fiedler_companion hadamard hankel helmert hilbert khatri_rao leslie lu lu_factor lu_solve
        solve_triangular toeplitz""",
    "scipy.ndimage": """affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes
        binary_hit_or_miss binary_opening binary_propagation black_tophat center_of_mass convolve convolve1d
        correlate correlate1d distance_transform_edt extrema find_objects fourier_ellipsoid fourier_gaussian
        fourier_shift fourier_uniform gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace generate_binary_structure generic_filter generic_filter1d generic_gradient_magnitude
        generic_laplace grey_closing grey_dilation grey_erosion grey_opening histogram iterate_structure label
        labeled_comprehension laplace map_coordinates maximum maximum_filter maximum_filter1d maximum_position
        mean median median_filter minimum minimum_filter minimum_filter1d minimum_position
        morphological_gradient morphological_laplace percentile_filter prewitt rank_filter rotate shift sobel
        spline_filter spline_filter1d standard_deviation sum sum_labels uniform_filter uniform_filter1d
        value_indices variance white_tophat zoom""",
    "scipy.signal": """BadCoefficients CZT StateSpace TransferFunction ZerosPolesGain ZoomFFT abcd_normalize
        argrelextrema argrelmax argrelmin band_stop_obj bilinear bilinear_zpk bode buttap butter buttord
        cheb1ap cheb1ord cheb2ap cheb2ord cheby1 cheby2 check_COLA check_NOLA chirp choose_conv_method
        coherence cont2discrete convolve convolve2d correlate correlate2d correlation_lags csd cspline1d
        cspline1d_eval cspline2d czt czt_points dbode decimate deconvolve detrend dfreqresp dimpulse dlsim
        dlti dstep ellip ellipap ellipord fftconvolve filtfilt find_peaks findfreqs firls firwin firwin2
        freqresp freqs freqs_zpk freqz freqz_sos freqz_zpk gammatone gauss_spline gausspulse get_window
        group_delay hilbert hilbert2 iircomb iirdesign iirfilter iirnotch iirpeak impulse invres invresz istft
        kaiser_atten kaiser_beta kaiserord lfilter lfilter_zi lfiltic lombscargle lp2bp lp2bp_zpk lp2bs
        lp2bs_zpk lp2hp lp2hp_zpk lp2lp lp2lp_zpk lsim lti max_len_seq medfilt medfilt2d minimum_phase
        normalize oaconvolve order_filter peak_prominences peak_widths periodogram place_poles qspline1d
        qspline1d_eval qspline2d resample resample_poly residue residuez savgol_coeffs savgol_filter sawtooth
        sepfir2d sos2tf sos2zpk sosfilt sosfilt_zi sosfiltfilt sosfreqz spectrogram spline_filter square ss2tf
        ss2zpk step stft sweep_poly symiirorder1 symiirorder2 tf2sos tf2ss tf2zpk unique_roots unit_impulse
        upfirdn vectorstrength welch wiener zoom_fft zpk2sos zpk2ss zpk2tf""",
    "scipy.signal.windows": """barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine
        exponential flattop gaussian general_cosine general_gaussian general_hamming get_window hamming hann
        kaiser kaiser_bessel_derived lanczos nuttall parzen taylor triang tukey""",
    "scipy.sparse": """SparseEfficiencyWarning SparseWarning block_array block_diag bmat coo_array coo_matrix
        csc_array csc_matrix csr_array csr_matrix dia_array dia_matrix diags diags_array eye eye_array find
        get_index_dtype hstack identity issparse isspmatrix isspmatrix_coo isspmatrix_csc isspmatrix_csr
        isspmatrix_dia kron kronsum permute_dims rand random random_array safely_cast_index_arrays sparray
        spdiags spmatrix swapaxes tril triu vstack""",
    "scipy.sparse.csgraph": "connected_components",
    "scipy.sparse.linalg": """LinearOperator SuperLU aslinearoperator bicgstab cg cgs eigsh factorized gmres
        lobpcg lsmr lsqr matrix_power minres norm spilu splu spsolve spsolve_triangular svds""",
    "scipy.spatial": "Delaunay KDTree distance_matrix",
    "scipy.spatial.distance": """canberra cdist chebyshev cityblock correlation cosine euclidean hamming
        jensenshannon minkowski pdist russellrao sqeuclidean""",
    "scipy.special": """lambertw log_softmax logsumexp multigammaln polygamma round softmax sph_harm_y
        spherical_yn""",
    "scipy.stats": "boxcox_llf entropy trim_mean zmap zscore",
}

_CLASS_MEMBERS = {
    "numpy.ndarray": """T all any argmax argmin argpartition argsort astype base byteswap choose clip compress
        conj conjugate copy cumprod cumsum data device diagonal dot dtype dump dumps fill flags flat flatten
        imag item itemsize mT max mean min nbytes ndim nonzero partition prod put ravel real repeat reshape
        round searchsorted shape size sort squeeze std strides sum swapaxes take tobytes tofile tolist trace
        transpose var view""",
    "numpy.random.Generator": """beta binomial chisquare dirichlet exponential f gamma geometric
        hypergeometric integers logseries poisson power random standard_exponential standard_gamma
        standard_normal uniform""",
}

# Includes parameters that CuPy has under another name, which work when passed by position.
_MISSING_KEYWORDS = {
    "numpy": """all(where) amax(initial,where) amin(initial,where) any(where) arange(device,like)
        argpartition(kind,order) argsort(order,stable) array(object,ndmax,like) array_str(a)
        asanyarray(device,like) asarray(device,like) ascontiguousarray(like) asfortranarray(like)
        astype(device) broadcast_arrays(subok) broadcast_to(subok) clip(min,max,where,dtype,casting,order)
        copy(subok) corrcoef(x) count_nonzero(keepdims) cov(m) delete(obj) ediff1d(ary)
        einsum(out,casting,order) empty(device,like) empty_like(device) extract(arr) eye(device,like) flip(m)
        fliplr(m) flipud(m) full(device,like) full_like(device) histogram(a) identity(like) indices(sparse)
        intersect1d(ar1,ar2) isin(kind) lexsort(axis) linspace(device)
        load(fix_imports,encoding,max_header_size) matmul(subok,where) max(initial,where) mean(where)
        min(initial,where) nanmax(initial,where) nanmean(where) nanmin(initial,where) nanprod(initial,where)
        nanstd(where,mean,correction) nansum(initial,where) nanvar(where,mean,correction) ones(device,like)
        ones_like(device) partition(kind,order) percentile(weights) prod(initial,where) quantile(weights)
        require(like) rot90(m) show_config(mode) sort(order,stable) stack(arrays) std(where,mean,correction)
        sum(initial,where) take(mode) take_along_axis(arr) tri(like) trim_zeros(axis) union1d(ar1,ar2)
        unique(sorted) unpackbits(count) unravel_index(shape) var(where,mean,correction) zeros(device,like)
        zeros_like(device)""",
    "numpy.ndarray": """all(where) any(where) argpartition(kind,order) argsort(order,stable)
        max(initial,where) mean(where) min(initial,where) partition(kind,order) prod(initial,where)
        sort(order,stable) std(where,mean) sum(initial,where) take(mode) var(where,mean)""",
    "numpy.fft": """fft(out) fft2(out) fftfreq(device) fftn(out) hfft(out) ifft(out) ifft2(out) ifftn(out)
        ihfft(out) irfft(out) irfft2(out) irfftn(out) rfft(out) rfft2(out) rfftfreq(device) rfftn(out)""",
    "numpy.lib.stride_tricks": "as_strided(subok,writeable)",
    "numpy.linalg": """cholesky(upper) matrix_power(a) matrix_rank(A,hermitian,rtol) pinv(hermitian,rtol)
        svd(hermitian)""",
    "numpy.random": "permutation(x) shuffle(x)",
    "numpy.testing": "assert_warns(warning_class)",
    "scipy.fft": """dct(workers,orthogonalize) dctn(workers,orthogonalize) dst(workers,orthogonalize)
        dstn(workers,orthogonalize) fft(workers) fft2(workers) fftfreq(xp,device) fftn(workers) hfft(workers)
        hfft2(workers) hfftn(workers) idct(workers,orthogonalize) idctn(workers,orthogonalize)
        idst(workers,orthogonalize) idstn(workers,orthogonalize) ifft(workers) ifft2(workers) ifftn(workers)
        ihfft(workers) ihfft2(workers) ihfftn(workers) irfft(workers) irfft2(workers) irfftn(workers)
        rfft(workers) rfft2(workers) rfftfreq(xp,device) rfftn(workers)""",
    "scipy.interpolate": """Akima1DInterpolator(method,extrapolate)
        BarycentricInterpolator(wi,rng,random_state) InterpolatedUnivariateSpline(check_finite)
        LSQUnivariateSpline(check_finite) RegularGridInterpolator(solver,solver_args)
        UnivariateSpline(check_finite) barycentric_interpolate(der,rng)""",
    "scipy.linalg": "expm(A) lu(p_indices)",
    "scipy.ndimage": """distance_transform_edt(input) gaussian_filter1d(radius)
        generic_filter(extra_arguments,extra_keywords) generic_filter1d(extra_arguments,extra_keywords)""",
    "scipy.signal": """buttap(xp,device) cheb1ap(xp,device) cheb2ap(xp,device) choose_conv_method(measure)
        ellipap(xp,device) gammatone(xp,device) get_window(xp,device) hilbert2(axes) iircomb(xp,device)
        iirnotch(xp,device) iirpeak(xp,device) lombscargle(weights,floating_mean) savgol_coeffs(xp,device)
        symiirorder1(signal)""",
    "scipy.signal.windows": """barthann(xp,device) bartlett(xp,device) blackman(xp,device)
        blackmanharris(xp,device) bohman(xp,device) boxcar(xp,device) chebwin(xp,device) cosine(xp,device)
        exponential(xp,device) flattop(xp,device) gaussian(xp,device) general_gaussian(xp,device)
        general_hamming(xp,device) get_window(xp,device) hamming(xp,device) hann(xp,device) kaiser(xp,device)
        kaiser_bessel_derived(xp,device) lanczos(xp,device) nuttall(xp,device) parzen(xp,device)
        taylor(xp,device) triang(xp,device) tukey(xp,device)""",
    "scipy.sparse": "rand(rng) random(rng) random_array(random_state)",
    "scipy.sparse.linalg": """eigsh(A) lobpcg(restartControl) lsmr(show)
        lsqr(damp,atol,btol,conlim,iter_lim,show,calc_var,x0) minres(rtol,show)
        spsolve(permc_spec,use_umfpack) svds(A,solver,options,random_state)""",
    "scipy.spatial": "Delaunay(qhull_options) distance_matrix(threshold)",
    "scipy.spatial.distance": """canberra(w) chebyshev(w) cityblock(w) correlation(w,centered) cosine(w)
        euclidean(w) hamming(w) jensenshannon(p,q,base,axis,keepdims) minkowski(w) russellrao(w)
        sqeuclidean(w)""",
    "scipy.special": "round(where,casting,order,dtype,subok,signature)",
    "scipy.stats": """boxcox_llf(axis,keepdims,nan_policy) entropy(nan_policy,keepdims)
        trim_mean(nan_policy,keepdims)""",
}

_UFUNC_KEYWORDS = ("out", "dtype", "casting")

# Every ufunc has these attributes, but the others raise NotImplementedError.
_UFUNCS_WITH_METHOD = {
    "accumulate": ("add", "multiply"),
    "at": ("add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"),
    "reduce": ("add", "multiply"),
    "reduceat": ("add",),
}

# Optional in NumPy and required in CuPy: each parameter's position.
_REQUIRED_ARGUMENTS = {
    "numpy.clip": {"a_min": 1, "a_max": 2},
    "numpy.random.exponential": {"scale": 0},
    "numpy.take_along_axis": {"axis": 2},
}

_SILENT_FAILURE = (
    "gives invalid values where NumPy raises LinAlgError, unless under cupyx.errstate(linalg='raise')"
)
_WRAPS_AROUND = "wraps out-of-range indices around instead of raising"
_DIFFERENCES = {
    **{f"numpy.linalg.{name}": _SILENT_FAILURE for name in ("cholesky", "inv", "solve")},
    **{f"numpy.linalg.{name}": _SILENT_FAILURE for name in ("tensorinv", "tensorsolve")},
    **{f"numpy.{name}": _WRAPS_AROUND for name in ("ravel_multi_index", "take", "take_along_axis")},
    "numpy.put": f"{_WRAPS_AROUND}, and keeps any one of the values for a repeated index",
    "numpy.add.at": "takes no complex numbers, and its sums can vary in the last bits between runs",
    "numpy.subtract.at": "takes only 32-bit integers; use add.at with the values negated",
    "numpy.copyto": "does not check for overlap; copy the source first if it shares memory with the target",
    "numpy.isscalar": "is False for elements and sums of arrays, which are 0-d arrays",
    "numpy.vectorize": "compiles the function for the device, and takes only a small part of Python",
    "scipy.linalg.solve_triangular": "does not check by default that its input is finite",
}
_RANDOM_DIFFERENCE = "draws other numbers than NumPy for the same seed"


def _qualified(table: dict[str, str]) -> frozenset[str]:
    return frozenset(f"{owner}.{word}" for owner, words in table.items() for word in words.split())


MODULES = frozenset(_OTHER_MODULE_MEMBERS)
UFUNCS = _qualified(_UFUNCS)
NAMES = MODULES | UFUNCS | _qualified(_OTHER_MODULE_MEMBERS) | _qualified(_CLASS_MEMBERS)
_MISSING_KEYWORDS_BY_NAME = {
    name: keywords.split(",")
    for name, keywords in (entry.rstrip(")").split("(") for entry in _qualified(_MISSING_KEYWORDS))
}


def counterpart(dotted: str) -> str | None:
    """CuPy's name for a module, a member of one, or an attribute of a member. None if CuPy lacks it."""
    if not _exists(dotted):
        return None
    return f"cupyx.{dotted}" if dotted.startswith("scipy") else "cupy" + dotted.removeprefix("numpy")


def _exists(dotted: str) -> bool:
    if dotted in NAMES or dotted == "numpy.__version__":
        return True
    owner, _, attribute = dotted.rpartition(".")
    if not owner or owner in MODULES or owner in _CLASS_MEMBERS:
        return False
    if attribute in _UFUNCS_WITH_METHOD:
        return owner.removeprefix("numpy.") in _UFUNCS_WITH_METHOD[attribute]
    return _exists(owner)


def missing_keywords(dotted: str, keywords: Iterable[str]) -> list[str]:
    """Those of a valid NumPy call's keywords that CuPy rejects. Methods go by "numpy.ndarray.sum"."""
    if dotted in UFUNCS:
        return [keyword for keyword in keywords if keyword not in _UFUNC_KEYWORDS]
    return [keyword for keyword in keywords if keyword in _MISSING_KEYWORDS_BY_NAME.get(dotted, ())]


def missing_arguments(dotted: str, positional_count: int, keywords: Iterable[str]) -> list[str]:
    """The parameters that a call leaves to NumPy's defaults, and for which CuPy has none."""
    given = set(keywords)
    required = _REQUIRED_ARGUMENTS.get(dotted, {})
    return [name for name, position in required.items() if position >= positional_count and name not in given]


def silent_difference(dotted: str) -> str | None:
    """How the counterpart behaves differently, as a phrase to follow its name."""
    if dotted.startswith("numpy.random.") and _exists(dotted):
        return _RANDOM_DIFFERENCE
    return _DIFFERENCES.get(dotted)

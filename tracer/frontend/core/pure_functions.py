"""The table of the library functions that are known to compute a result and do nothing else.

Only these ever run while tracing, or in Python from inside a graph. `libraries/table.py` says what becomes of the rest.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
from typing import Any

import numpy as np

from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, python_operator

# All the public names of these modules, less the ones given.
_ALL_BUT = {
    "numpy": """load loadtxt genfromtxt fromfile fromregex save savez savez_compressed savetxt memmap ndarray recarray
        datetime64 nditer nested_iters frombuffer from_dlpack seterr geterr seterrcall geterrcall errstate setbufsize
        getbufsize set_printoptions get_printoptions printoptions array2string array_str array_repr info show_config
        show_runtime test isfortran shares_memory may_share_memory copyto put putmask place put_along_axis
        fill_diagonal""",
    **dict.fromkeys(
        "math cmath numpy.linalg numpy.fft numpy.lib.scimath numpy.lib.array_utils numpy.strings".split(), ""
    ),
    **{f"numpy.polynomial.{name}": "" for name in "polynomial chebyshev legendre hermite hermite_e laguerre".split()},
    "numpy.lib.stride_tricks": "as_strided",
    "scipy.special": "errstate seterr geterr",
    "scipy.signal.windows": "",
    "re": "purge finditer",
}
# Only the names given.
_ONLY = {
    "typing": "get_args get_origin",
    "os": "fspath",
    "struct": "calcsize",
    "scipy.fft._pocketfft.pypocketfft": "good_size prev_good_size",
    "scipy.linalg": """block_diag cho_factor cho_solve cho_solve_banded cholesky cholesky_banded circulant companion
        convolution_matrix coshm cosm det dft eig eig_banded eigh eigh_tridiagonal eigvals eigvals_banded eigvalsh
        eigvalsh_tridiagonal expm fiedler hadamard hankel helmert hessenberg hilbert inv invhilbert ishermitian
        issymmetric khatri_rao ldl leslie logm lstsq lu lu_factor lu_solve matmul_toeplitz norm null_space orth
        orthogonal_procrustes pascal pinv pinvh polar qr rq schur sinhm sinm solve solve_banded solve_circulant
        solve_continuous_are solve_continuous_lyapunov solve_discrete_are solve_discrete_lyapunov solve_sylvester
        solve_toeplitz solve_triangular solveh_banded sqrtm subspace_angles svd svdvals toeplitz""",
    "scipy.fft": """dct dctn dst dstn fft fft2 fftfreq fftn fftshift hfft idct idctn idst idstn ifft ifft2 ifftn
        ifftshift ihfft irfft irfft2 irfftn next_fast_len rfft rfft2 rfftfreq rfftn""",
    "scipy.ndimage": """affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening
        center_of_mass convolve convolve1d correlate correlate1d distance_transform_edt gaussian_filter
        gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace generate_binary_structure grey_closing
        grey_dilation grey_erosion grey_opening label laplace map_coordinates maximum_filter maximum_filter1d
        median_filter minimum_filter minimum_filter1d percentile_filter prewitt rank_filter rotate shift sobel
        sum_labels uniform_filter uniform_filter1d zoom""",
    "scipy.signal": """bessel bilinear butter cheby1 cheby2 chirp convolve convolve2d correlate correlate2d decimate
        detrend ellip fftconvolve filtfilt find_peaks firwin firwin2 freqz get_window hilbert iirfilter iirnotch
        lfilter lfilter_zi medfilt oaconvolve periodogram resample resample_poly savgol_coeffs savgol_filter sawtooth
        sosfilt sosfilt_zi sosfiltfilt spectrogram square stft welch""",
    "scipy.spatial.distance": """braycurtis canberra cdist chebyshev cityblock correlation cosine euclidean hamming
        jensenshannon mahalanobis minkowski pdist sqeuclidean squareform""",
    "scipy.integrate": "cumulative_simpson cumulative_trapezoid romb simpson trapezoid",
    "scipy.optimize": "linear_sum_assignment nnls rosen rosen_der rosen_hess",
    "scipy.stats": "entropy gmean hmean iqr kurtosis median_abs_deviation moment rankdata sem skew trim_mean zscore",
    "scipy.sparse": """block_diag coo_array coo_matrix csc_array csc_matrix csr_array csr_matrix diags diags_array eye
        eye_array hstack identity issparse kron spdiags vstack""",
    "scipy.sparse.linalg": "bicgstab cg gmres norm splu spsolve spsolve_triangular",
}
# The classes whose operators, calls and `_METHODS` change nothing.
_VALUES = {
    "numpy": "poly1d finfo iinfo",
    "numpy.polynomial": "Polynomial Chebyshev Legendre Hermite HermiteE Laguerre",
    "scipy.sparse": " ".join(
        f"{form}_{kind}" for form in ("csr", "csc", "coo", "bsr", "dia") for kind in ("array", "matrix")
    ),
    "scipy.sparse.linalg": "SuperLU",
    "scipy.interpolate": """Akima1DInterpolator BSpline CubicHermiteSpline CubicSpline InterpolatedUnivariateSpline
        PPoly PchipInterpolator RectBivariateSpline RegularGridInterpolator UnivariateSpline interp1d""",
    "scipy.spatial.transform": "Rotation",
}
# These cannot change at all, so every use of one on constants is folded.
_IMMUTABLE = (types.UnionType, types.GenericAlias, re.Pattern, re.Match, *map(type, (sys.version_info, sys.float_info)))
_METHODS = frozenset("dot solve toarray transpose diagonal pdf logpdf pmf cdf sf ppf apply ev".split())
_DISTRIBUTION_MODULES = ("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
_INDEX_HELPERS = (np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid)
_WRITING_METHODS = frozenset("at byteswap dump fill partition put resize setfield setflags sort tofile".split())
# Parameters with which a function of the table writes to an argument.
_OUTPUTS = frozenset("out output distances indices inplace".split())
_OPERATORS = {python_operator(name) for name in (*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "getitem", "call")}


def _is_listed(item: object, table: dict[str, str], is_allowed: bool = True) -> bool:
    """Whether `item` is a public member of a module in `table`, and among the names that are given for that module.

    If `is_allowed` is false, the table lists exceptions, and the name must not be among them.
    """
    name = getattr(item, "__name__", "_")
    for module, names in table.items():
        is_there = not name.startswith("_") and vars(sys.modules.get(module, sys)).get(name) is item
        if is_there and (name in names.split()) is is_allowed:
            return True
    return False


def is_index_helper(item: object) -> bool:
    return any(item is helper for helper in _INDEX_HELPERS)


def is_immutable(item: object) -> bool:
    """Whether `item` is a description that nothing can change, such as `int | None` or a regular expression."""
    return isinstance(item, _IMMUTABLE) or type(item).__module__ in ("typing", "typing_extensions")


def is_known_object(item: object) -> bool:
    """Whether uses of `item` are looked up, although its class is written in Python and could be traced into."""
    return is_value(item) or isinstance(item, np.vectorize)


def is_value(item: object) -> bool:
    """Whether `item` is a NumPy or SciPy object that using does not change, such as a spline or a sparse matrix."""
    distribution = getattr(item, "dist", item) if type(item).__module__.startswith("scipy.stats") else None
    is_distribution = type(distribution).__module__ in _DISTRIBUTION_MODULES
    is_normal = type(item).__module__ == "scipy.stats._multivariate" and "multivariate_normal" in type(item).__name__
    is_listed = is_index_helper(item) or is_immutable(item) or _is_listed(type(item), _VALUES)
    return is_distribution or is_normal or is_listed


def has_pure_method(item: object, name: str) -> bool:
    # In several dimensions, SciPy integrates a density with random numbers.
    is_sampled = name == "cdf" and type(item).__module__ == "scipy.stats._multivariate"
    if isinstance(item, re.Pattern | re.Match):
        return name not in ("finditer", "scanner") and inspect.isroutine(getattr(item, name, None))
    return is_value(item) and name in _METHODS and not is_sampled


def is_pure(function: Any) -> bool:
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    if isinstance(owner, np.ufunc):
        return is_pure(owner) and function.__name__ not in _WRITING_METHODS
    if isinstance(owner, type) and issubclass(owner, np.ndarray | np.generic):
        return function.__name__ not in _WRITING_METHODS
    is_conversion = function in (int, float, complex, bool, round)
    if is_conversion or function in (call_method, np.__array_namespace_info__) or function in _OPERATORS:
        return True
    return _is_listed(function, _ALL_BUT, False) or _is_listed(function, _ONLY) or _is_listed(function, _VALUES)


def call_method(item: object, name: str, /, *args: object, **kwargs: object) -> Any:
    """Calls a method for which `has_pure_method` holds. `is_pure` accepts this function on that condition."""
    return getattr(item, name)(*args, **kwargs)


@functools.cache
def _parameter_names(function: Callee) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def asks_to_write(function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Whether these arguments let a function of the table change one of them."""
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        return True
    named = dict(zip(_parameter_names(function), args)) | kwargs
    is_ndimage = str(getattr(function, "__module__", "")).startswith("scipy.ndimage")
    for name, x in named.items():
        is_given = x is not None and x is not False and not isinstance(x, type | np.dtype | str)
        is_output = name in _OUTPUTS and (is_ndimage or name not in ("distances", "indices"))
        if (is_given and (is_output or name.startswith("overwrite"))) or (name == "copy" and x is False):
            return True
    return False

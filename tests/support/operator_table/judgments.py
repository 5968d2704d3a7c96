"""The facts that no sample shows. These are kept by hand, and override what is measured."""


def names(text):
    return frozenset(text.split())


# Functions of torch that are operators, though neither ATen nor `__torch_function__` lists them.
OTHER_FUNCTIONS = names("tensor as_tensor asarray from_numpy from_dlpack frombuffer")
SPECIAL_METHODS = names(
    "__getitem__ __setitem__ __iter__ __reversed__ __len__ __contains__ __bool__ __int__ __float__ __complex__ "
    "__index__ __hash__ __deepcopy__ __array__ __dlpack__"
)
# Two functions of torch.nn.functional go by other names at run time.
PUBLIC_NAMES = {"log_sigmoid": "logsigmoid", "_threshold": "threshold"}
REORDERED_IN = {
    "where": "Tensor",
    "polygamma": "Tensor",
    **dict.fromkeys(names("embedding embedding_bag batch_norm instance_norm"), "torch"),
}

# In-place operators, by what they do. Any other is an update.
NOT_TWINS = names("bernoulli_ normal_ resize_ resize_as_ requires_grad_")  # their namesakes do something else
FILLS = names(
    "zero_ fill_ copy_ bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_ constant_ "
    "dirac_ eye_ ones_ zeros_ kaiming_normal_ kaiming_uniform_ orthogonal_ sparse_ trunc_normal_ xavier_normal_ "
    "xavier_uniform_ _foreach_zero_ _foreach_copy_"
)
METADATA = names(
    "as_strided_ detach_ rename_ requires_grad_ resize_ resize_as_ set_ share_memory_ squeeze_ swapaxes_ swapdims_ "
    "t_ transpose_ unsqueeze_ resize_as_sparse_ sparse_resize_ sparse_resize_and_clear_"
)

CONVERSIONS = names(
    "bfloat16 bool byte cdouble cfloat chalf char double float half int long short "
    "to type type_as cpu cuda ipu mtia xpu"
)
# They return their input or a view of it for arguments, layouts or devices that the samples may lack.
MAY_SHARE = CONVERSIONS | names(
    "as_tensor asarray new coalesce contiguous conj_physical resolve_conj resolve_neg pin_memory to_dense dequantize "
    "flatten ravel reshape reshape_as einsum sum_to_size cartesian_prod diff module_load __getitem__ __reversed__ "
    "dropout dropout1d dropout2d dropout3d alpha_dropout feature_dropout feature_alpha_dropout native_dropout "
    "to_sparse to_sparse_coo to_sparse_csr to_sparse_csc to_sparse_bsr to_sparse_bsc"
)
# They hand out the memory as something other than a tensor, or run code that may read it.
EXPOSES = names(
    "numpy __array__ __dlpack__ data_ptr const_data_ptr storage untyped_storage backward grad_fn __iter__ item tolist "
    "equal allclose is_nonzero __contains__ __bool__ __int__ __float__ __complex__ __index__"
)
MOVES = names(
    "clone __deepcopy__ tensor cat concat concatenate stack hstack vstack dstack row_stack column_stack block_diag "
    "repeat tile repeat_interleave flip fliplr flipud roll rot90 pad constant_pad_nd tril triu diag diagflat "
    "where masked_fill masked_select masked_scatter gather take take_along_dim index_select index_copy index_fill "
    "embedding select_scatter slice_scatter diagonal_scatter as_strided_scatter pixel_shuffle pixel_unshuffle "
    "diag_embed channel_shuffle contiguous flatten ravel reshape reshape_as pin_memory __getitem__ __reversed__"
) | (CONVERSIONS - {"type"})
# They pick among the elements, which garbage decides, though the result holds no new value.
RANKS = names("max min amax amin aminmax median nanmedian mode kthvalue sort argsort msort topk cummax cummin") | {
    f"{kind}_pool{axes}d" for kind in ("max", "adaptive_max", "fractional_max") for axes in (1, 2, 3)
}
# They have no samples.
RECURRENT = names("gru lstm rnn_relu rnn_tanh gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell")
# They may skip the garbage in their first argument, as `addmm` does with beta=0, or only ask whether it is there.
NOT_ALWAYS_COMPUTED = names(
    "addmm addmv addr addbmm baddbmm lerp nan_to_num index_add index_put index_reduce put scatter scatter_add "
    "scatter_reduce fill eq ne not_equal isclose isnan isinf isfinite isposinf isneginf isreal new_tensor resize "
    "resize_as normal"
)
# ATen does not tag these as pointwise in every release.
POINTWISE = names("floor_divide gelu relu6 leaky_relu elu hardswish logsigmoid softsign tanhshrink")
NOT_POINTWISE = names("equal where max min")  # the last three only with several arguments

# Other devices run other kernels, which save other tensors.
SAVES_BY_DEVICE = names(
    "scaled_dot_product_attention multi_head_attention_forward ctc_loss rms_norm embedding_bag grid_sample "
    "CTCLoss RMSNorm EmbeddingBag SyncBatchNorm"
)
# They save less if a number stands where the samples have a tensor.
SAVES_BY_ARGUMENTS = names("__getitem__ float_power addcdiv")
# Whichever kernel runs, it needs the first weight for the input's gradient. The rest depends on the kernel.
SURELY_SAVES_ONLY_WEIGHT = names(
    "RNN GRU LSTM MultiheadAttention Transformer TransformerEncoderLayer TransformerDecoderLayer"
)
# cuDNN takes a contiguous copy of the input.
COPIES_FOR_CUDNN = names(
    "batch_norm instance_norm BatchNorm1d BatchNorm2d BatchNorm3d LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d"
)
# With three axes, it takes contiguous copies.
COPIES_UNLESS_CONTIGUOUS = names("nll_loss")
# With padding="same" and a kernel of even size, they save a padded copy of the input.
MAY_PAD_THE_INPUT = names("conv1d conv2d conv3d")

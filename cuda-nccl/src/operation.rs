//! One rank's part in a collective or a transfer, as the user describes it.

use std::fmt;

use cuda_driver::internal::Access;
use cuda_driver::{View, ViewMut};
use cuda_sys::driver::CUdeviceptr;

use crate::element::Type;
use crate::{Element, Reduction};

/// One rank's part in a collective, or one end of a transfer. It borrows its buffers, and does
/// nothing until a [`Clique`](crate::Clique) or a [`Communicator`](crate::Communicator) runs it.
///
/// Lengths are checked then. A buffer with *a part for each rank* is divided equally, in order of
/// rank.
///
/// NVIDIA's manual: [Collective Operations](https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/usage/collectives.html).
#[must_use = "an operation does nothing unless it is run"]
pub struct Operation<'a> {
    pub(crate) kind: Kind,
    pub(crate) element: &'static Type,
    /// An operation in place has only a target.
    pub(crate) source: Option<Operand>,
    pub(crate) target: Option<Operand>,
    pub(crate) accesses: [Access<'a>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce(Reduction),
    Broadcast { root: usize },
    Reduce { reduction: Reduction, root: usize },
    AllGather,
    ReduceScatter(Reduction),
    AllToAll,
    Send { to: usize },
    Receive { from: usize },
}

#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) address: CUdeviceptr,
    pub(crate) len: usize,
}

impl<'a> Operation<'a> {
    fn new<T: Element>(
        kind: Kind,
        source: Option<View<'a, T>>,
        target: Option<ViewMut<'a, T>>,
    ) -> Self {
        Self {
            kind,
            element: T::TYPE,
            source: source.map(|it| Operand { address: it.as_raw(), len: it.len() }),
            target: target.as_ref().map(|it| Operand { address: it.as_raw(), len: it.len() }),
            accesses: [
                source.map_or(Access::none(), |it| it.read_access()),
                target.map_or(Access::none(), ViewMut::into_write_access),
            ],
        }
    }

    /// Combines all ranks' sources into every rank's target, which is as long.
    #[doc(alias = "ncclAllReduce")]
    pub fn all_reduce<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::AllReduce(reduction), Some(source.into()), Some(target.into()))
    }

    /// Replaces every rank's buffer with the combination of them all.
    pub fn all_reduce_in_place<T: Element>(
        buffer: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::AllReduce(reduction), None, Some(buffer.into()))
    }

    /// Copies the source of `root` into every rank's target, which is as long. The other ranks'
    /// sources are not read, and may be empty.
    #[doc(alias = "ncclBroadcast")]
    pub fn broadcast<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
        root: usize,
    ) -> Self {
        Self::new(Kind::Broadcast { root }, Some(source.into()), Some(target.into()))
    }

    /// Copies the buffer of `root` into those of the other ranks.
    pub fn broadcast_in_place<T: Element>(buffer: impl Into<ViewMut<'a, T>>, root: usize) -> Self {
        Self::new(Kind::Broadcast { root }, None, Some(buffer.into()))
    }

    /// Combines all ranks' sources into the target of `root`, which is as long. The other ranks'
    /// targets are not written, and may be empty.
    #[doc(alias = "ncclReduce")]
    pub fn reduce<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
        root: usize,
    ) -> Self {
        Self::new(Kind::Reduce { reduction, root }, Some(source.into()), Some(target.into()))
    }

    /// Replaces the buffer of `root` with the combination of all ranks' buffers.
    pub fn reduce_in_place<T: Element>(
        buffer: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
        root: usize,
    ) -> Self {
        Self::new(Kind::Reduce { reduction, root }, None, Some(buffer.into()))
    }

    /// Copies each rank's source into its part of every target. A target has a part for each rank.
    #[doc(alias = "ncclAllGather")]
    pub fn all_gather<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
    ) -> Self {
        Self::new(Kind::AllGather, Some(source.into()), Some(target.into()))
    }

    /// As [`all_gather`](Self::all_gather), where each rank's source is its own part of its buffer.
    pub fn all_gather_in_place<T: Element>(buffer: impl Into<ViewMut<'a, T>>) -> Self {
        Self::new(Kind::AllGather, None, Some(buffer.into()))
    }

    /// Combines all ranks' sources, which have a part for each rank, and gives each target its part.
    #[doc(alias = "ncclReduceScatter")]
    pub fn reduce_scatter<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::ReduceScatter(reduction), Some(source.into()), Some(target.into()))
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), where each rank's target is its own part of its
    /// buffer.
    pub fn reduce_scatter_in_place<T: Element>(
        buffer: impl Into<ViewMut<'a, T>>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::ReduceScatter(reduction), None, Some(buffer.into()))
    }

    /// Copies part `j` of rank `i`'s source into part `i` of rank `j`'s target. Both have a part for
    /// each rank. NCCL has no form of it in place.
    #[doc(alias = "ncclAlltoAll")]
    pub fn all_to_all<T: Element>(
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'a, T>>,
    ) -> Self {
        Self::new(Kind::AllToAll, Some(source.into()), Some(target.into()))
    }

    /// Sends `source` to a rank, which [receives](Self::receive) as many elements of the same type.
    /// Each waits for the other, so ranks that both send and receive do that in one group.
    #[doc(alias = "ncclSend")]
    pub fn send<T: Element>(source: impl Into<View<'a, T>>, to: usize) -> Self {
        Self::new(Kind::Send { to }, Some(source.into()), None)
    }

    /// Fills `target` with what a rank [sends](Self::send).
    #[doc(alias = "ncclRecv")]
    pub fn receive<T: Element>(target: impl Into<ViewMut<'a, T>>, from: usize) -> Self {
        Self::new(Kind::Receive { from }, None, Some(target.into()))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(reduction) => write!(f, "all_reduce ({reduction:?})"),
            Self::Broadcast { root } => write!(f, "broadcast from rank {root}"),
            Self::Reduce { reduction, root } => write!(f, "reduce ({reduction:?}) to rank {root}"),
            Self::AllGather => write!(f, "all_gather"),
            Self::ReduceScatter(reduction) => write!(f, "reduce_scatter ({reduction:?})"),
            Self::AllToAll => write!(f, "all_to_all"),
            Self::Send { to } => write!(f, "send to rank {to}"),
            Self::Receive { from } => write!(f, "receive from rank {from}"),
        }
    }
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operation({} of {})", self.kind, self.element.name)
    }
}

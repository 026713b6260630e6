//! Marks which variables are shards of a distributed tensor, so that a gradient which would miss the other processes' shares is an
//! error.

use foldhash::HashSet;

use super::{Input, Step, tape::Kind};
use crate::base::error::{Result, bail};

/// How a variable lies among the members of a group.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    /// Each member has its own part, and gets that part's gradient.
    Shard,
    /// Each member has all of it, and must get its whole gradient.
    Whole,
}

impl Input<'_> {
    pub(crate) fn place(self, placement: Placement) {
        self.source.iter().for_each(|node| *node.placement.lock() = Some(placement));
    }

    /// The step that makes a member's own variable a shard. The mark goes on that step, since the variable may have other uses.
    pub(crate) fn step_to_shard(self) -> Result<Step> {
        if self.source.is_some_and(|node| node.kind != Kind::Leaf) {
            self.check_reads_only_shards()?;
        }
        Ok(Step::default().rule(self.source, [], |g, []| Ok(g.alias())))
    }

    /// Fails if the tape leads to a whole variable, other than through a shard.
    pub(crate) fn check_reads_only_shards(self) -> Result<()> {
        let (mut stack, mut seen) = (Vec::from_iter(self.source.cloned()), HashSet::default());
        while let Some(node) = stack.pop() {
            let placement = node.placement.lock().or((node.kind == Kind::Leaf).then_some(Placement::Whole));
            match placement {
                Some(Placement::Whole) => bail!(
                    Gradient,
                    "the shard depends on the whole variable from `{}` at {}, whose gradient would lack the other ranks' shares. \
                     Pass it to `zip` or `matmul`, or detach it",
                    node.call.0,
                    node.call.1
                ),
                None if seen.insert(node.identity()) => {
                    stack.extend(
                        node.edges.lock().iter().flatten().flat_map(|edge| edge.inputs.iter().flatten().cloned()),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}

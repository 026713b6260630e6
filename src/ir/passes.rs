//! Cuts the formula of a row-wise op into passes, each of which folds one term over the row.

use super::{Node, Primitive, Program};

/// A formula as plain programs. The inputs of each are the element, and then the total of every pass.
pub(crate) struct Passes {
    /// Each pass's term, and whether its total is a maximum and not a sum.
    pub terms: Vec<(Program, bool)>,
    pub result: Program,
    /// Whether the last pass's term takes the element's place in `result`, which then need not compute it again.
    pub keeps_last_term: bool,
}

impl Program {
    pub(crate) fn passes(&self) -> Passes {
        let fold = |(at, (node, _)): (usize, &(Node, _))| match node {
            Node::Apply(fold @ (Primitive::RowSum | Primitive::RowMax), term) => {
                Some((at, term[0], *fold == Primitive::RowMax))
            }
            _ => None,
        };
        let folds: Vec<_> = self.nodes.iter().enumerate().filter_map(fold).collect();
        // The nodes that lead to `end`, where a total is an input, and so is the node `kept`.
        let up_to = |end: usize, kept: Option<usize>| {
            let mut nodes = self.nodes[..=end].to_vec();
            for (at, input) in
                folds.iter().map(|fold| fold.0).zip(1..).chain(kept.zip(Some(0))).filter(|&(at, _)| at <= end)
            {
                nodes[at].0 = Node::Input(input);
            }
            Self { inputs: smallvec::smallvec![self.inputs[0]; 1 + folds.len()], scalars: self.scalars, nodes }.pruned()
        };
        let (end, last_term) = (self.nodes.len() - 1, folds.last().map(|fold| fold.1));
        let keeping = up_to(end, last_term);
        let reads = |program: &Self| program.nodes.iter().filter(|node| node.0 == Node::Input(0)).count();
        let keeps_last_term = reads(&keeping) == 1 && keeping.nodes.len() < up_to(end, None).nodes.len();
        Passes {
            terms: folds.iter().map(|&(_, term, is_max)| (up_to(term, None), is_max)).collect(),
            result: if keeps_last_term { keeping } else { up_to(end, None) },
            keeps_last_term,
        }
    }
}

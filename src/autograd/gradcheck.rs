//! The public `gradcheck`, which compares a function's gradients with finite differences.

use std::borrow::Borrow;

use super::{BackwardOptions, Var};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail},
    },
    observe::{call::named, copies},
    tensor::Tensor,
};

/// The most elements of a Jacobian, which is held on the host.
const MOST_DERIVATIVES: usize = 1 << 24;

/// The options of [`gradcheck`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "options do nothing until a call is given them"]
pub struct GradcheckOptions {
    eps: f64,
    atol: f64,
    rtol: f64,
}

impl Default for GradcheckOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl GradcheckOptions {
    /// PyTorch's defaults: a step of 1e-6, an `atol` of 1e-5 and an `rtol` of 1e-3.
    pub const fn new() -> Self {
        Self { eps: 1e-6, atol: 1e-5, rtol: 1e-3 }
    }

    /// How far each element is moved to either side.
    pub const fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The error that any derivative may have.
    pub const fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// The further error that a derivative may have, as a share of its finite difference.
    pub const fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }
}

/// Checks the derivative of each element of a function's result, by each element of its f64 `inputs`, against a central
/// difference.
///
/// It takes one backward pass for each element of the result, and two calls for each element of the inputs, so keep them small.
/// The function gets contiguous copies, and must be smooth around them.
///
/// ```
/// use lockstride::{Device, Tensor, autograd::{GradcheckOptions, gradcheck}};
///
/// let x = Tensor::from_slice(&[0.5f64, 2.0], 2, &Device::best()?)?;
/// gradcheck(|x| x[0].mul(&x[0]), &[&x], GradcheckOptions::new())?;
/// assert!(gradcheck(|x| x[0].mul(x[0].detach()), &[&x], GradcheckOptions::new()).is_err());
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// # Errors
/// [`Gradient`](crate::ErrorKind::Gradient), with the first derivative that is wrong, or the function's own error.
/// [`Limit`](crate::ErrorKind::Limit) for more than 2²⁴ derivatives.
#[track_caller]
pub fn gradcheck(
    mut function: impl FnMut(&[Var]) -> Result<Var>,
    inputs: &[impl Borrow<Tensor>],
    options: GradcheckOptions,
) -> Result<()> {
    let inputs = Vec::from_iter(inputs.iter().map(Borrow::borrow));
    // The function's own calls keep their names in its errors.
    let own = copies::ignore(|| named("gradcheck", || leaves(&inputs, options)))?;
    let result = function(&own)?;
    let jacobians = named("gradcheck", || jacobians(&result, &own))?;
    for (input, jacobian) in jacobians.iter().enumerate() {
        let (tensor, mut values) = (own[input].value(), own[input].to_vec::<f64>()?);
        for element in 0..values.len() {
            let centre = values[element];
            let mut at = |value: f64| {
                values[element] = value;
                tensor.copy_from_slice(&values).and_then(|()| function(&own)?.to_vec::<f64>())
            };
            let (above, below) = (at(centre + options.eps)?, at(centre - options.eps)?);
            values[element] = centre;
            named("gradcheck", || compare([input, element], jacobian, [&above, &below], options))?;
        }
        tensor.copy_from_slice(&values)?;
    }
    Ok(())
}

fn leaves(inputs: &[&Tensor], GradcheckOptions { eps, atol, rtol }: GradcheckOptions) -> Result<Vec<Var>> {
    if inputs.is_empty() || !(eps > 0.0 && atol >= 0.0 && rtol >= 0.0 && (eps + atol + rtol).is_finite()) {
        bail!(
            Argument,
            "there must be an input, a positive step and finite tolerances, not {}, {eps}, {atol} and {rtol}",
            inputs.len()
        );
    }
    inputs.iter().map(|input| check_f64(input, "an input").and_then(|()| Var::new(input.expr().packed()?))).collect()
}

fn check_f64(tensor: &Tensor, what: &str) -> Result<()> {
    if tensor.dtype() != DType::F64 {
        bail!(DType, "{what} is {}, and finite differences need f64; cast with `to_dtype`", tensor.dtype());
    }
    Ok(())
}

/// For each input, the gradient of each element of the result.
fn jacobians(result: &Var, inputs: &[Var]) -> Result<Vec<Vec<Vec<f64>>>> {
    check_f64(result.value(), "the result")?;
    let count = inputs.iter().map(Var::numel).sum::<usize>().max(1).saturating_mul(result.numel());
    if count > MOST_DERIVATIVES {
        bail!(Limit, "{count} derivatives pass the limit of {MOST_DERIVATIVES}");
    }
    let mut jacobians = vec![Vec::new(); inputs.len()];
    for element in 0..result.numel() {
        let seed = Tensor::generate(result.shape(), result.device(), |at| Ok(at.eq(element).to_dtype(DType::F64)))?;
        let options = BackwardOptions::new().gradient(&seed).retain_graph(true);
        let gradients = result.requires_grad().then(|| result.backward_with(options)).transpose()?;
        for (jacobian, input) in jacobians.iter_mut().zip(inputs) {
            let gradient = gradients.as_ref().and_then(|gradients| gradients.get(input));
            jacobian.push(gradient.map_or_else(|| Ok(vec![0.0; input.numel()]), Tensor::to_vec)?);
        }
    }
    Ok(jacobians)
}

fn compare(
    [input, element]: [usize; 2],
    jacobian: &[Vec<f64>],
    [above, below]: [&[f64]; 2],
    options: GradcheckOptions,
) -> Result<()> {
    if [above.len(), below.len()] != [jacobian.len(); 2] {
        bail!(Gradient, "the size of the result changes with element {element} of input {input}");
    }
    for (output, row) in jacobian.iter().enumerate() {
        let (found, difference) = (row[element], (above[output] - below[output]) / (2.0 * options.eps));
        let is_close = (found - difference).abs() <= options.atol + options.rtol * difference.abs();
        if !is_close || difference.is_infinite() {
            bail!(
                Gradient,
                "element {output} of the result has the derivative {found:?} by element {element} of input {input}, and the finite \
                 difference is {difference:?}"
            );
        }
    }
    Ok(())
}

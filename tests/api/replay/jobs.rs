//! Tests that capture and replay the loops of whole jobs.

use lockstride::{Backend, DType, Device, Digest, Generator, Result, Scalar, SparseTensor, Tensor};

use crate::Outcome;

crate::tests![pagerank_replays_with_its_eager_digest, one_decoding_step_serves_32_positions];

/// The ranks after 20 steps, on a graph in which a few nodes have most of the links.
fn pagerank(device: &Device, is_replayed: bool) -> Result<Digest> {
    let (nodes, generator) = (400, &mut Generator::new(5));
    let ends = Tensor::rand([2, 3000], DType::F64, generator, device)?;
    ends.select(0, 1)?.assign(ends.select(0, 1)?.expr().pow(8))?;
    let ends = (ends * nodes).to_dtype(DType::I64).eval()?;
    let links = SparseTensor::from_coo(&ends, &Tensor::ones(3000, DType::F64, device)?, [nodes; 2])?;
    let degrees = links.sum(1, true)?;
    let (incoming, is_dead_end) = (links.div(&degrees)?.transpose(0, 1)?, degrees.squeeze(1)?.eq(0)?);
    let rank = Tensor::full(nodes, 1.0 / f64::from(nodes), device)?;
    let step = || {
        let stranded = is_dead_end.expr().where_cond(&rank, 0).sum((), false)?;
        rank.assign((incoming.matmul(&rank)? + stranded / nodes) * 0.85 + 0.15 / f64::from(nodes))
    };
    if is_replayed {
        let mut recording = device.capture(step)?;
        (1..20).try_for_each(|_| recording.replay().map(drop))?;
    } else {
        (0..20).try_for_each(|_| step())?;
    }
    assert!((rank.sum((), false)?.item::<f64>()? - 1.0).abs() < 1e-12);
    rank.digest()
}

fn pagerank_replays_with_its_eager_digest(device: &Device) -> Outcome {
    let want = pagerank(&Device::new(Backend::Cpu)?, false)?;
    assert_eq!([pagerank(device, true)?, pagerank(device, false)?], [want; 2]);
    Ok(())
}

const POSITIONS: usize = 32;

/// One layer of attention with a cache, and the token that it predicts.
struct Decoder {
    words: Tensor,
    places: Tensor,
    /// For the query, the key and the value.
    weights: Tensor,
    /// Keys and values, `[2, POSITIONS, width]`.
    cache: Tensor,
    token: Tensor,
}

impl Decoder {
    fn new(device: &Device) -> Result<Self> {
        let (width, generator) = (8, &mut Generator::new(9));
        let mut random = |shape: &[usize]| (Tensor::rand(shape, DType::F32, generator, device)? - 0.5).eval();
        Ok(Self {
            words: random(&[20, width])?,
            places: random(&[POSITIONS, width])?,
            weights: random(&[3, width, width])?,
            cache: Tensor::zeros([2, POSITIONS, width], DType::F32, device)?,
            token: Tensor::zeros(1, DType::I64, device)?,
        })
    }

    /// Gives the logits. Every shape is the same at each position, and a mask hides the rest of the cache.
    fn step(&self, position: &Scalar) -> Result<Tensor> {
        let (all, here) = (Tensor::arange(POSITIONS, DType::I64, self.token.device())?, self.token.zeros_like()?);
        here.fill_(position)?;
        let x = self.words.index_select(0, &self.token)?.add(self.places.index_select(0, &here)?)?;
        let parts = x.matmul(&self.weights)?;
        self.cache.masked_fill_(all.unsqueeze(1)?.expr().eq(position), parts.narrow(0, 1, 2)?)?;
        let scores = parts.select(0, 0)?.matmul(&self.cache.select(0, 0)?.t()?)?;
        let attention = all.expr().le(position).where_cond(scores, f64::NEG_INFINITY).softmax(-1)?;
        let logits = attention.matmul(&self.cache.select(0, 1)?)?.add(&x)?.matmul(&self.words.t()?)?;
        self.token.assign(logits.argmin(1, false)?).map(|()| logits)
    }
}

fn one_decoding_step_serves_32_positions(device: &Device) -> Outcome {
    let (recorded, eager, position) =
        (Decoder::new(device)?, Decoder::new(&Device::new(Backend::Cpu)?)?, Scalar::new(0));
    let (mut recording, mut tokens) = (device.capture(|| recorded.step(&position))?, Vec::new());
    for at in 0..POSITIONS {
        position.set(at)?;
        let logits = if at == 0 { recording.outputs() } else { recording.replay()? };
        assert_eq!(logits.digest()?, eager.step(&position)?.digest()?, "at position {at}");
        tokens.push(recorded.token.item::<i64>()?);
    }
    assert_eq!(recorded.cache.digest()?, eager.cache.digest()?);
    assert!(tokens.windows(2).filter(|pair| pair[0] != pair[1]).count() > 8, "{tokens:?}");
    Ok(())
}

//! Tests of the conversions to and from `ndarray`.

use lockstride::{Device, ErrorKind as Kind, Tensor};
use ndarray::{Array, ArrayD, Ix2, IxDyn, arr0, s};

use crate::{Outcome, errors::refused};

crate::tests![every_view_comes_back, misfits];

fn every_view_comes_back(device: &Device) -> Outcome {
    let a = Array::from_iter(0..24i32).into_shape_with_order((2, 3, 4))?;
    let (row, scalar) = (a.slice(s![1, 2, ..]), arr0(7));
    let views = [
        (a.view().into_dyn(), &[12, 4, 1][..]),
        (a.view().permuted_axes([2, 0, 1]).into_dyn(), &[1, 12, 4]),
        (a.slice(s![..;-1, .., ..;-1]).into_dyn(), &[-12, 4, -1]),
        (a.slice(s![1, ..;-1, ..]).into_dyn(), &[-4, 1]),
        (a.slice(s![.., 1.., ..;2]).into_dyn(), &[4, 2, 1]),
        (row.broadcast((3, 4)).unwrap().into_dyn(), &[4, 1]),
        (a.slice(s![.., ..0;-1, 0]).into_dyn(), &[1, 1]),
        (scalar.view().into_dyn(), &[]),
    ];
    for (view, strides) in views {
        let x = Tensor::from_ndarray(&view, device)?;
        assert_eq!((x.strides(), x.to_ndarray::<i32, IxDyn>()?), (strides, view.to_owned()));
    }
    Ok(())
}

fn misfits(device: &Device) -> Outcome {
    let x = Tensor::from_ndarray(&arr0(true), device)?;
    refused(x.to_ndarray::<bool, Ix2>(), Kind::Shape, "to_ndarray", "2 dimensions");
    refused(x.to_ndarray::<u8, IxDyn>(), Kind::DType, "to_ndarray", "holds bool");
    refused(Tensor::from_ndarray(&ArrayD::<u8>::zeros(&[1; 9][..]), device), Kind::Limit, "from_ndarray", "8");
    let one = arr0(1u8);
    refused(Tensor::from_ndarray(&one.broadcast(1 << 60).unwrap(), device), Kind::OutOfMemory, "from_ndarray", "bytes");
    Ok(())
}

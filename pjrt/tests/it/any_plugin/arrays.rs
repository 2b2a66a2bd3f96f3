use std::fmt::Debug;

use pjrt::{Array, ArrayView, Code, Complex, DType, Element, Result, Shape, bf16, f16};

use super::create_client;

#[test]
fn every_element_type_survives_a_round_trip() -> Result<()> {
    fn check_round_trip<T: Element + PartialEq + Debug>(values: [T; 2]) -> Result<()> {
        let buffer = create_client().buffer(&values, &[1, 2])?;
        assert_eq!((buffer.shape()?, buffer.to_vec::<T>()?), (Shape::new(T::DTYPE, &[1, 2]), values.into()));
        Ok(())
    }
    macro_rules! extremes {
        ($($ty:ty),*) => { $(check_round_trip([<$ty>::MIN, <$ty>::MAX])?;)* };
    }
    extremes!(i8, i16, i32, i64, u8, u16, u32, u64, bf16, f16, f32, f64);
    check_round_trip([true, false])?;
    check_round_trip([Complex::new(1f32, -2.), Complex::I])?;
    check_round_trip([Complex::new(1f64, -2.), Complex::I])
}

#[test]
fn narrow_empty_and_scalar_arrays_survive_a_round_trip() -> Result<()> {
    let narrow = |dtype| ArrayView::from_bytes(&[1, 7, 3], Shape::new(dtype, &[3]))?.to_array();
    let client = create_client();
    for array in [narrow(DType::U4)?, narrow(DType::F8E5M2)?, Array::new::<f32>(&[], &[3, 0])?, Array::scalar(5u8)] {
        assert_eq!(client.upload(&array)?.to_array()?, array);
    }
    Ok(())
}

#[test]
fn wrong_arrays_are_errors() -> Result<()> {
    let client = create_client();
    assert_eq!(client.buffer(&[1f32; 5], &[2, 3]).unwrap_err().message(), "f32[2,3] has 6 elements, but 5 were given");
    assert!(client.buffer::<f32>(&[], &[1 << 32, 1 << 32]).is_err());
    assert!(client.buffer::<f32>(&[], &[0, usize::MAX]).is_err());
    assert!(ArrayView::from_bytes(&[2], Shape::new(DType::Bool, &[])).is_err());
    assert_eq!(Array::zeros(Shape::new(DType::F64, &[usize::MAX])).unwrap_err().code(), Code::ResourceExhausted);
    let error = client.buffer(&[1f32], &[])?.to_vec::<i32>().unwrap_err();
    assert_eq!(error.message(), "cannot read f32[] as elements of i32");
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_keep_their_logical_order() -> Result<()> {
    let matrix = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let array = create_client().upload(&Array::from_ndarray(&matrix.t())?)?.to_array()?;
    assert_eq!(array.as_slice::<i32>()?, [1, 4, 2, 5, 3, 6]);
    assert_eq!(array.to_ndarray::<i32>()?, matrix.t().into_dyn());
    Ok(())
}

#[cfg(feature = "safetensors")]
#[test]
fn safetensors_are_mapped_and_checked() -> Result<()> {
    use pjrt::SafeTensors;
    let path = format!("{}/{}.safetensors", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let weights = Array::new(&[bf16::ONE, bf16::PI], &[2, 1])?;
    let bytes = SafeTensors::serialize([("w", weights.view())])?;
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(SafeTensors::open(&path).err().unwrap().code(), Code::InvalidArgument);
    std::fs::write(&path, bytes).unwrap();
    let file = SafeTensors::open(&path)?;
    std::fs::remove_file(path).unwrap();
    assert_eq!(create_client().upload(file.get("w")?)?.to_array()?, weights);
    assert_eq!(file.get("b").unwrap_err().code(), Code::NotFound);
    Ok(())
}

//! Sorts short lists, such as those with an item for each dimension.

/// A stable insertion sort, whose time is quadratic. The standard sort does the same for a short list, but compiles to 10 kB more
/// for each key.
pub(crate) fn sort_few<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for mut at in 1..items.len() {
        while at > 0 && key(&items[at]) < key(&items[at - 1]) {
            items.swap(at, at - 1);
            at -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn it_agrees_with_the_standard_sort(mut items: Vec<u8>) {
            let mut expected = items.clone();
            expected.sort_by_key(|item| item % 4);
            super::sort_few(&mut items, |item| item % 4);
            assert_eq!(items, expected);
        }
    }
}

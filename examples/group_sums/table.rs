//! The table to work on: random, or from a CSV file.

use std::{collections::BTreeSet, error::Error};

use lockstride::{
    DType, Device, Generator, Result, Tensor,
    distributed::{Group, Sharded},
};

pub struct Table {
    rows: usize,
    /// How many columns are categorical. They come first.
    pub categorical: usize,
    /// The cells, row-major, with each category as its index in `names`. It is empty for a random table.
    cells: Vec<f64>,
    names: Vec<String>,
}

impl Table {
    /// A random table: 50 columns with 100 categories, and two numeric columns.
    pub fn random(rows: usize) -> Self {
        Self { rows, categorical: 50, cells: Vec::new(), names: Vec::new() }
    }

    /// Reads a CSV file. A column of numbers is summed, and a column of words is categorical. A header is optional.
    pub fn read(path: &str) -> Result<Self, Box<dyn Error>> {
        let mut reader = csv::ReaderBuilder::new().has_headers(false).trim(csv::Trim::All).from_path(path)?;
        let mut records = reader.records().collect::<Result<Vec<_>, _>>()?;
        records.retain(|record| record.iter().any(|cell| !cell.is_empty()));
        let number = |cell: &str| cell.parse::<f64>().ok();
        if records.first().is_some_and(|first| first.iter().all(|cell| number(cell).is_none())) {
            println!("The first row has no number, and is taken to be a header.");
            records.remove(0);
        }
        // Cells such as `1,234` or `$5` count as numeric, so that they are refused instead of being taken for
        // categories.
        let is_numeric = |&column: &usize| {
            let has_words = |cell: &str| cell.contains(char::is_alphabetic) && number(cell).is_none();
            let figures = records
                .iter()
                .filter(|record| record[column].contains(char::is_numeric) && !has_words(&record[column]));
            2 * figures.count() >= records.iter().filter(|record| !record[column].is_empty()).count()
        };
        let has_cells = |&column: &usize| records.iter().any(|record| !record[column].is_empty());
        let (numeric, categorical): (Vec<_>, Vec<_>) =
            (0..records.first().map_or(0, |first| first.len())).filter(has_cells).partition(is_numeric);
        if numeric.is_empty() || categorical.is_empty() {
            return Err("the table needs a column of words and a column of numbers, with commas between them".into());
        }

        let numbered = Vec::from_iter(numeric.iter().map(|column| column + 1));
        println!("Columns {numbered:?} are summed, from row {}.", row_of(&records[0]));

        let words = records.iter().flat_map(|record| categorical.iter().map(|&column| &record[column]));
        let names: Vec<_> = BTreeSet::from_iter(words).into_iter().map(String::from).collect();
        let mut cells = Vec::new();
        for record in &records {
            cells
                .extend(categorical.iter().map(|&column| names.partition_point(|name| **name < record[column]) as f64));
            for &column in &numeric {
                let (row, cell) = (row_of(record), &record[column]);
                cells.push(number(cell).ok_or_else(|| {
                    format!("row {row}, column {}: {cell:?} is not a number such as -1234.5", column + 1)
                })?);
            }
        }
        Ok(Self { rows: records.len(), categorical: categorical.len(), cells, names })
    }

    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        if !self.cells.is_empty() {
            return Tensor::from_slice(&self.cells, [self.rows, self.cells.len() / self.rows], device);
        }
        let cells = Tensor::rand([self.rows, self.categorical + 2], DType::F64, &mut Generator::new(1), device)?;
        self.make_categories(&cells).map(|()| cells)
    }

    /// The table split by rows. Of a random one, each process draws only its own.
    pub fn shard(&self, group: &Group) -> Result<Sharded> {
        if !self.cells.is_empty() {
            return Sharded::from_whole(&self.upload(group.device())?, 0, group);
        }
        let cells = Sharded::rand([self.rows, self.categorical + 2], 0, DType::F64, &mut Generator::new(1), group)?;
        self.make_categories(cells.local()).map(|()| cells)
    }

    fn make_categories(&self, random: &Tensor) -> Result<()> {
        let categories = random.narrow(1, 0, self.categorical)?;
        categories.assign((&categories * 100).floor() * 10)
    }

    pub fn name(&self, category: f64) -> String {
        self.names.get(category as usize).map_or(format!("category {category}"), |name| format!("{name:?}"))
    }
}

fn row_of(record: &csv::StringRecord) -> u64 {
    record.position().map_or(0, |at| at.record()) + 1
}

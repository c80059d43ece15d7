//! Parquet, a row a launch, a row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use ::parquet::basic::{Compression, ZstdLevel};
use ::parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use ::parquet::errors::ParquetError;
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;

use super::columns::{COLUMNS, Cell, RANK, Row, read_rows};
use super::launches::Exported;
use crate::output::Error;
use crate::pass::Pass;

/// The memory that a row group's values may take before it is written.
const GROUP_BYTES: usize = 64 << 20;

struct Column {
    cell: Cell,
    /// Parquet's definition levels: 1 a value, 0 a null.
    present: Vec<i16>,
    numbers: Vec<i64>,
    /// Texts end to end, and each one's length.
    text: Vec<u8>,
    lengths: Vec<usize>,
}

impl Column {
    fn new(cell: Cell) -> Self {
        Self { cell, present: Vec::new(), numbers: Vec::new(), text: Vec::new(), lengths: Vec::new() }
    }

    /// Returns the memory that the value takes.
    fn push(&mut self, row: Row<'_>) -> usize {
        let text_len = match self.cell {
            Cell::Number(of) => of(row).map(|number| {
                self.numbers.push(number);
                0
            }),
            Cell::Text(of) | Cell::Json(of) => of(row).map(|text| {
                self.text.extend_from_slice(text.as_bytes());
                self.lengths.push(text.len());
                text.len()
            }),
        };
        self.present.push(text_len.is_some().into());
        text_len.unwrap_or(0) + size_of::<(i64, i16)>()
    }
}

pub(super) fn write(
    out: impl Write + Send,
    pass: Pass<'_>,
    indices: &[usize],
    done: &mut Exported,
) -> Result<(), Error> {
    let stored = || COLUMNS.iter().filter(|(name, _)| *name != RANK);
    let fields = stored().map(|(name, cell)| match cell {
        Cell::Number(_) => format!("optional int64 {name};"),
        Cell::Text(_) | Cell::Json(_) => format!("optional binary {name} (STRING);"),
    });
    let schema = parse_message_type(&format!("message launch {{ {} }}", fields.collect::<String>()));
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let file = SerializedFileWriter::new(out, Arc::new(schema.map_err(io_error)?), Arc::new(properties.build()));
    let mut file = file.map_err(io_error)?;

    let mut columns: Vec<Column> = stored().map(|&(_, cell)| Column::new(cell)).collect();
    let mut held = 0;
    read_rows(pass, indices.iter().copied(), done, |row| {
        held += columns.iter_mut().map(|column| column.push(row)).sum::<usize>();
        if held >= GROUP_BYTES {
            held = 0;
            write_group(&mut file, &mut columns).map_err(io_error)?;
        }
        Ok(())
    })?;
    if held > 0 {
        write_group(&mut file, &mut columns).map_err(io_error)?;
    }
    Ok(file.into_inner().map_err(io_error)?.flush()?)
}

fn write_group(file: &mut SerializedFileWriter<impl Write + Send>, columns: &mut [Column]) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for slot in columns {
        let column = std::mem::replace(slot, Column::new(slot.cell));
        let mut writer = group.next_column()?.expect("the schema is made from these columns");
        let present = Some(&column.present[..]);
        if let Cell::Number(_) = column.cell {
            writer.typed::<Int64Type>().write_batch(&column.numbers, present, None)?;
        } else {
            let (text, mut end) = (ByteArray::from(column.text), 0);
            let cut = |&len: &usize| {
                end += len;
                text.slice(end - len, len)
            };
            let texts: Vec<ByteArray> = column.lengths.iter().map(cut).collect();
            writer.typed::<ByteArrayType>().write_batch(&texts, present, None)?;
        }
        writer.close()?;
    }
    group.close().map(drop)
}

fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => io::Error::other(other),
    }
}

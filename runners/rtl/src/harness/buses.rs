//! The signals that make a port a bus.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Pin;
use crate::Protocol;

/// A protocol's signals. The first input is the one that gives the bus away.
pub(super) struct Signature {
    pub protocol: Protocol,
    pub inputs: &'static [&'static str],
    pub outputs: &'static [&'static str],
    pub optional_inputs: &'static [&'static str],
    pub optional_outputs: &'static [&'static str],
}

pub(super) const SIGNATURES: [Signature; 4] = [
    Signature {
        protocol: Protocol::Tlul,
        inputs: &["avalid", "aopcode", "aaddress", "adata"],
        outputs: &["dvalid", "ddata"],
        optional_inputs: &["amask", "asize", "dready", "ausercmdintg", "auserdataintg"],
        optional_outputs: &["aready", "derror", "ddenied"],
    },
    Signature {
        protocol: Protocol::Apb,
        inputs: &["psel", "penable", "pwrite", "paddr", "pwdata"],
        outputs: &["prdata"],
        optional_inputs: &["pstrb"],
        optional_outputs: &["pready", "pslverr"],
    },
    Signature {
        protocol: Protocol::AhbLite,
        inputs: &["htrans", "hwrite", "haddr", "hwdata"],
        outputs: &["hrdata"],
        optional_inputs: &["hsel", "hsize", "hready", "hreadyin", "hwstrb", "hprot"],
        optional_outputs: &["hreadyout", "hready", "hresp"],
    },
    Signature {
        protocol: Protocol::Axi4Lite,
        inputs: &["awvalid", "awaddr", "wvalid", "wdata", "bready", "arvalid", "araddr", "rready"],
        outputs: &["awready", "wready", "bvalid", "arready", "rvalid", "rdata"],
        optional_inputs: &["wstrb", "wlast", "awsize", "arsize"],
        optional_outputs: &["bresp", "rresp"],
    },
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BusPort {
    pub protocol: Protocol,
    /// What its signals' names have in common.
    pub name: String,
    /// By the protocol's names, in lower case and without underscores.
    pub inputs: BTreeMap<String, Pin>,
    pub outputs: BTreeMap<String, Pin>,
}

impl BusPort {
    fn input(&self, names: [&str; 4]) -> &Pin {
        names
            .iter()
            .find_map(|name| self.inputs.get(*name))
            .expect("every protocol requires one of these")
    }

    pub fn address(&self) -> &Pin {
        self.input(["aaddress", "paddr", "haddr", "awaddr"])
    }

    pub fn address_bits(&self) -> u32 {
        self.address().low + self.address().width
    }

    pub fn data_width(&self) -> u32 {
        self.input(["adata", "pwdata", "hwdata", "wdata"]).width
    }
}

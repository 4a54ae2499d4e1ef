//! An address vector. Maps and tables are the same thing here: an address is an index.

use std::collections::BTreeSet;

use bml::Card;

#[derive(Default)]
pub struct AddressVector {
    cards: Vec<Option<Card>>,
    free: BTreeSet<usize>,
}

impl AddressVector {
    /// Gives the card the lowest unused index, as `FI_AV_TABLE` requires.
    pub fn insert(&mut self, card: Card) -> usize {
        let index = self.free.pop_first().unwrap_or_else(|| {
            self.cards.push(None);
            self.cards.len() - 1
        });
        self.cards[index] = Some(card);
        index
    }

    pub fn remove(&mut self, index: usize) -> Option<Card> {
        let card = self.cards.get_mut(index)?.take()?;
        self.free.insert(index);
        Some(card)
    }

    pub fn get(&self, index: usize) -> Option<Card> {
        *self.cards.get(index)?
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Card)> {
        let cards = self.cards.iter().enumerate();
        cards.filter_map(|(index, card)| Some((index, card.as_ref()?)))
    }
}

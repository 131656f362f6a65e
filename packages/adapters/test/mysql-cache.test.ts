import { withCache as withMariadb } from '@tiercel/adapters/mariadb'
import { withCache as withMysql2 } from '@tiercel/adapters/mysql2'
import * as mariadb from 'mariadb'
import * as callbacks from 'mariadb/callback'
import * as mysql2 from 'mysql2'
import { describe, expect, test } from 'vitest'
import { useFleet } from '../../core/test/support/fleet.js'
import { analysisTests, feedTest } from './mysql/analysis.js'
import { driverTests, mariadbTests, mysql2Tests } from './mysql/drivers.js'
import { flavours, useShop } from './mysql/shop.js'

const fleet = useFleet()

describe.each(flavours)('on %s', (flavour) => {
  const openWith = useShop(fleet, flavour)

  describe.each([
    ['mysql2', mysql2Tests, 'mysql'],
    ['mariadb', mariadbTests, 'mariadb'],
  ])('through %s', (name, ownTests, home) => {
    const open = (options) => openWith(name, options)
    driverTests(open)
    ownTests(open)
    if (flavour !== home) return
    analysisTests(open, flavour)
    feedTest(open)
  })
})

test('what cannot be wrapped is refused with the remedy', async () => {
  const tiercel = await fleet.instance()
  const options = { tables: {} }
  const driver = withMysql2(mysql2, tiercel, options)
  expect(driver.default.createPool).toBe(driver.createPool)
  expect(() => withMysql2(mariadb, tiercel, options)).toThrow(/the mysql2 module itself/)
  expect(() => withMysql2(driver, tiercel, options)).toThrow(/has a cache already/)
  expect(() => withMysql2(mysql2, tiercel, { tables: { 'a.b.c': {} } })).toThrow(/not a table name/)
  expect(() => withMariadb(callbacks, tiercel, options)).toThrow(/mariadb\/callback is not supported/)
  await expect(driver.feed(undefined)).rejects.toThrow(/a URL or the options/)
})

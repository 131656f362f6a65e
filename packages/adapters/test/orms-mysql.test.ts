import * as forMariadb from '@tiercel/adapters/mariadb'
import * as forMysql2 from '@tiercel/adapters/mysql2'
import { mysqlFlavours } from '@tiercel/testbed'
import * as mariadb from 'mariadb'
import mysql2 from 'mysql2'
import { useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'
import { describeOrms } from './orms/conformance.js'

const [flavour] = await mysqlFlavours()

describeOrms(useFleet(), useDatabase(flavour), (orm) =>
  orm === 'Prisma' ? { module: mariadb, ...forMariadb } : { module: mysql2, ...forMysql2 },
)
